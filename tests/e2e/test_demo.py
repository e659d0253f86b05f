"""examples/demo, with the real tesseract."""

import os
import re
import signal

import pytest

from api import ROOT
from harness import BUILD, PATIENCE, alive, descendants, eventually

DEMO = ROOT / "examples/demo/run"
# It has no table of offsets, which poppler rebuilds.
ONE_PAGE_PDF = """%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 300 100]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length {length}>> stream
{text}
endstream endobj
trailer <</Root 1 0 R>>
"""


@pytest.fixture(autouse=True)
def programs_in_path(sandbox):
    sandbox.env["PATH"] = f"{BUILD / 'bin'}:{sandbox.env['PATH']}"


def draw(sandbox, word, path, format="png"):
    """Makes an image of one word."""
    text = f"BT /F 20 Tf 20 40 Td (page {word}) Tj ET"
    (sandbox.folder / "word.pdf").write_text(ONE_PAGE_PDF.format(length=len(text), text=text))
    sandbox.run("pdftoppm", f"-{format}", "-singlefile", "word.pdf", "drawn")
    path.parent.mkdir(exist_ok=True)
    next(sandbox.folder.glob("drawn.*")).rename(path)


def leftovers(sandbox):
    return list((sandbox.folder / "tmp").iterdir())


def test_the_demo_shows_a_hang_contains_a_dead_server_and_makes_a_searchable_pdf(sandbox):
    shown = sandbox.run(DEMO, "out.pdf", env={"DROVER_SERVER": f"unix:{sandbox.folder}/none"}).stdout.decode()
    for state in "ACCEPTED", "STARTED", "STUCK", "COMPLETED":
        assert re.search(rf"job \d+  {state}", shown)
    assert re.search(r"\$ drover why \d+\njob \d+ .*tesseract \(pid \d+\) is opening \S+/scanner, a FIFO", shown)
    slots = int(re.search(r"healthy, \d+ of (\d+) slots busy, 1 in limbo", shown)[1])
    assert f'drover_slots{{state="idle"}} {slots}\n' in shown
    assert "drover_limbo_threads 1\n" in shown and "drover_slots_replaced_total 1\n" in shown
    host = re.search(r"\$ drover resources\n.*?(host:127\.0\.0\.1\S*) [^\n]*QUARANTINED", shown, re.DOTALL)[1]
    assert re.search(rf"\$ drover why \d+\njob \d+ .*{re.escape(host)}.*quarantined", shown)
    assert "have completed, unaided" in shown
    text = sandbox.run("pdftotext", "out.pdf", "-").stdout.decode()
    assert text.index("Definitions") < text.index("Redistribution") < text.index("APPENDIX")
    assert not leftovers(sandbox)


def test_the_users_pages_come_in_natural_order_whatever_their_names(sandbox):
    folder = sandbox.folder / "-my scans"
    draw(sandbox, "apple", folder / "scan 1.tiff", "tiff")
    draw(sandbox, "banana", folder / "Scan 2.JPG", "jpeg")
    draw(sandbox, "cherry", folder / "scan 10.Png")
    draw(sandbox, "damson", folder / os.fsdecode(b"scan 11 $(caf\xe9) '\n.png"))
    (folder / "notes.txt").write_text("no page")
    (folder / "._scan 1.tiff").write_text("no page")
    sandbox.run(DEMO, "my book.pdf", folder.name)
    text = sandbox.run("pdftotext", "my book.pdf", "-").stdout.decode()
    assert re.findall(r"page\s+(\w+)", text) == ["apple", "banana", "cherry", "damson"]
    assert len(list(folder.iterdir())) == 6


def test_a_folder_without_pages_is_a_clear_error(sandbox):
    (sandbox.folder / "empty").mkdir()
    assert b"no page images in empty" in sandbox.run(DEMO, "out.pdf", "empty", status=1).stderr
    assert b"nowhere is not a folder" in sandbox.run(DEMO, "out.pdf", "nowhere", status=1).stderr
    assert b"no page images in empty" in sandbox.run(ROOT / "dev", "demo", "empty", status=1).stderr


def test_a_page_that_cannot_be_read_is_named(sandbox):
    draw(sandbox, "apple", sandbox.folder / "pages/1.png")
    (sandbox.folder / "pages/2.png").write_bytes((sandbox.folder / "pages/1.png").read_bytes()[:100])
    assert re.search(rb"could not read \S+/pages/2.png", sandbox.run(DEMO, "out.pdf", "pages", status=1).stderr)
    assert not (sandbox.folder / "out.pdf").exists() and not leftovers(sandbox)


def test_ctrl_c_leaves_nothing_behind(sandbox):
    demo = sandbox.spawn(DEMO, "out.pdf")
    eventually(lambda: "STARTED" in demo.out.read_text())
    family = descendants(demo.pid)
    os.killpg(demo.pid, signal.SIGINT)
    assert demo.wait(PATIENCE) == 128 + signal.SIGINT
    eventually(lambda: not any(map(alive, family)))
    assert not leftovers(sandbox)
