"""examples/ocr, with the real tesseract."""

import os
import re
import shutil

import pytest

from api import COMPLETED, ROOT
from harness import PATIENCE, eventually
from test_demo import draw

EXAMPLE = ROOT / "examples/ocr"


@pytest.fixture
def config(sandbox):
    shutil.copy(EXAMPLE / "ocr", sandbox.folder)
    (sandbox.folder / "inbox").mkdir()
    return (EXAMPLE / "drover.toml").read_text().replace('SECONDS = "10"', 'SECONDS = "0"') + 'settle_after = "300ms"\n'


def tiff(sandbox, path, *words):
    pages = [sandbox.folder / "pages" / f"{word}.tif" for word in words]
    for word, page in zip(words, pages):
        draw(sandbox, word, page, "tiff")
    sandbox.run("tiffcp", "-c", "lzw", *pages, path)


def scanned_pdf(sandbox, path, *words):
    tiff(sandbox, "scanned.tif", *words)
    sandbox.run("tiff2pdf", "-z", "-o", path, "scanned.tif")
    assert not sandbox.run("pdftotext", path, "-").stdout.strip()


def words_by_page(sandbox, pdf):
    pages = sandbox.run("pdftotext", pdf, "-").stdout.decode().split("\f")[:-1]
    return [re.fullmatch(r"\s*page\s+(\w+)\s*", page)[1] for page in pages]


def published(sandbox):
    return {pdf.name: words_by_page(sandbox, pdf) for pdf in (sandbox.folder / "searchable").glob("[!.]*")}


def after_tesseract(sandbox, script):
    (sandbox.folder / "bin").mkdir()
    (sandbox.folder / "bin/tesseract").write_text(f'#!/bin/sh\n{shutil.which("tesseract")} "$@" || exit\n{script}')
    (sandbox.folder / "bin/tesseract").chmod(0o755)
    sandbox.env["PATH"] = f"{sandbox.folder / 'bin'}:{sandbox.env['PATH']}"


def ocr(sandbox, document, **options):
    (sandbox.folder / "searchable").mkdir(exist_ok=True)
    return sandbox.run(EXAMPLE / "ocr", document, "searchable", env={"DROVER_JOB_ID": "1", "OCR_SETTLE_SECONDS": "0"}, **options)


def test_each_document_gives_one_searchable_pdf_though_the_server_is_killed(sandbox, config):
    stage, inbox = sandbox.folder / "stage", sandbox.folder / "inbox"
    stage.mkdir()
    draw(sandbox, "apple", stage / "my book/page 1.tiff", "tiff")
    draw(sandbox, "banana", stage / "my book/Page 2.JPG", "jpeg")
    draw(sandbox, "cherry", stage / "my book/page 10.png")
    tiff(sandbox, stage / "my book/page 11.tif", "damson", "elder")
    (stage / "my book/Thumbs.db").write_text("no page")
    tiff(sandbox, stage / "-fax 'é' $(x).TIF", "grape", "lemon", "mango")
    scanned_pdf(sandbox, stage / "letter.pdf", "melon", "orange")
    draw(sandbox, "peach", stage / os.fsdecode(b"caf\xe9.png"))
    expected = {
        "my book.pdf": ["apple", "banana", "cherry", "damson", "elder"], "letter.pdf": ["melon", "orange"],
        "-fax 'é' $(x).pdf": ["grape", "lemon", "mango"], os.fsdecode(b"caf\xe9.pdf"): ["peach"]}

    # The first tesseract to write the book stops there, with its PDF not yet published.
    after_tesseract(sandbox, f'case "$*" in *"my book"*) if mkdir {sandbox.folder}/midway; then sleep 1000; fi;; esac')

    server = sandbox.server(config, slots=1)
    shutil.copytree(stage, inbox, dirs_exist_ok=True)
    eventually((sandbox.folder / "midway").exists)
    server.kill()
    so_far = published(sandbox)
    assert so_far.items() <= expected.items() and "my book.pdf" not in so_far

    server.start()
    eventually(lambda: not os.listdir(inbox))
    assert published(sandbox) == expected
    assert sorted(os.listdir(sandbox.folder / "searchable")) == sorted(expected)
    assert sorted(os.listdir(sandbox.folder / "done")) == sorted(os.listdir(stage))
    assert [job.state for job in server.jobs()] == [COMPLETED] * 4
    assert sorted(len(job.attempts) for job in server.jobs()) == [1, 1, 1, 2]


def test_a_broken_document_publishes_nothing_and_lands_beside_its_error(sandbox, config):
    inbox = sandbox.folder / "inbox"
    tiff(sandbox, inbox / "cut.tif", "apple", "banana", "cherry")
    scanned_pdf(sandbox, inbox / "cut.pdf", "melon", "orange")
    draw(sandbox, "apple", inbox / "book/1.png")
    draw(sandbox, "banana", inbox / "book/2.png")
    for path in inbox / "cut.tif", inbox / "cut.pdf", inbox / "book/2.png":
        os.truncate(path, path.stat().st_size * 3 // 4)
    sandbox.server(config)
    eventually(lambda: not os.listdir(inbox))
    assert not os.listdir(sandbox.folder / "searchable")
    for name, culprit in ("cut.tif", "cut.tif"), ("cut.pdf", "cut.pdf"), ("book", "2.png"):
        assert (sandbox.folder / "failed" / name).exists()
        assert culprit in (sandbox.folder / f"failed/{name}.error.txt").read_text()


def test_a_page_that_is_damaged_or_of_another_format_is_not_passed_over(sandbox):
    folder = sandbox.folder
    scanned_pdf(sandbox, "stream.pdf", "melon")
    tiff(sandbox, "strip.tif", "apple")
    draw(sandbox, "apple", folder / "cut.jpg", "jpeg")
    os.truncate(folder / "cut.jpg", (folder / "cut.jpg").stat().st_size * 3 // 4)
    for path in folder / "stream.pdf", folder / "strip.tif":
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(b"\xff" * 200)
    for book in "odd", "linked":
        draw(sandbox, "apple", folder / book / "1.png")
    (folder / "odd/2.ppm").write_bytes(b"P6 1 1 255 abc")
    (folder / "linked/2.png").symlink_to("1.png")
    for culprit in "stream.pdf", "strip.tif", "cut.jpg", "odd/2.ppm", "linked/2.png":
        assert culprit in ocr(sandbox, culprit.split("/")[0], status=1).stderr.decode()
    assert not os.listdir(folder / "searchable")


def test_a_file_is_read_by_its_content_whatever_its_name(sandbox):
    tiff(sandbox, "fax.jpg", "apple", "banana")
    ocr(sandbox, "fax.jpg")
    assert published(sandbox) == {"fax.pdf": ["apple", "banana"]}


def test_a_document_is_published_once_and_overwrites_no_other_whatever_its_job(sandbox):
    for word in "apple", "apple", "banana", "banana":
        draw(sandbox, word, sandbox.folder / "scan.png")
        last = os.path.basename(ocr(sandbox, "scan.png").stdout.decode().strip())
    assert published(sandbox) == {"scan.pdf": ["apple"], last: ["banana"]}


def test_a_document_that_changes_while_it_is_read_is_not_published(sandbox):
    book = sandbox.folder / "book"
    draw(sandbox, "apple", book / "1.png")
    after_tesseract(sandbox, f"cp {book}/1.png {book}/2.png")
    assert b"changed while it was being read" in ocr(sandbox, book, status=1).stderr
    assert not os.listdir(sandbox.folder / "searchable")


def test_a_document_that_has_not_settled_is_waited_for(sandbox, gate):
    book = sandbox.folder / "book"
    draw(sandbox, "apple", book / "1.png")
    for folder in "searchable", "bin":
        (sandbox.folder / folder).mkdir()
    # The hour passes when the gate opens.
    (sandbox.folder / "bin/sleep").write_text(f"#!/bin/sh\nexec flock --shared {gate.path} true")
    (sandbox.folder / "bin/sleep").chmod(0o755)
    job = sandbox.spawn(EXAMPLE / "ocr", book, "searchable", env={
        "OCR_SETTLE_SECONDS": "3600", "PATH": f"{sandbox.folder / 'bin'}:{sandbox.env['PATH']}"})
    eventually(lambda: "to settle" in job.err.read_text())
    draw(sandbox, "banana", book / "2.png")
    gate.open()
    assert job.wait(PATIENCE) == 0
    assert published(sandbox) == {"book.pdf": ["apple", "banana"]}
