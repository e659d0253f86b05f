"""examples/ocr, with the real tesseract."""

import os
import re
import shutil

import pytest

from api import COMPLETED, ROOT
from harness import eventually
from test_demo import draw

EXAMPLE = ROOT / "examples/ocr"


@pytest.fixture
def config(sandbox):
    shutil.copy(EXAMPLE / "ocr", sandbox.folder)
    (sandbox.folder / "inbox").mkdir()
    return (EXAMPLE / "drover.toml").read_text() + 'settle_after = "300ms"\n'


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
    (sandbox.folder / "bin").mkdir()
    (sandbox.folder / "bin/tesseract").write_text(f"""#!/bin/sh
        {shutil.which("tesseract")} "$@" || exit
        case "$*" in *"my book"*) if mkdir {sandbox.folder}/midway; then sleep 1000; fi;; esac""")
    (sandbox.folder / "bin/tesseract").chmod(0o755)
    sandbox.env["PATH"] = f"{sandbox.folder / 'bin'}:{sandbox.env['PATH']}"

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


def test_a_job_publishes_once_and_overwrites_no_other(sandbox):
    (sandbox.folder / "searchable").mkdir()
    for word, job in ("apple", 1), ("apple", 1), ("banana", 2), ("banana", 2):
        draw(sandbox, word, sandbox.folder / "scan.png")
        sandbox.run(EXAMPLE / "ocr", "scan.png", "searchable", env={"DROVER_JOB_ID": str(job)})
    assert published(sandbox) == {"scan.pdf": ["apple"], "scan.2.pdf": ["banana"]}
