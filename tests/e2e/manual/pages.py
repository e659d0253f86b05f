"""Reads the manual's Markdown: its examples, links and anchors.

Comments on the lines just above a fenced block say how it is tested:

  <!-- given: COMMAND -->   Runs before it, and can use the functions of props.bash.
  <!-- then: COMMAND -->    Runs after it, to check what it did.
  <!-- file: NAME -->       It is saved under this name, for its `then` or a later block to use.
  <!-- excerpt: PATH -->    Its paragraphs are in this source file, which is built.
  <!-- needs: WHAT -->      `./dev test-deploy` runs it, with an `engine`, a `cluster` or `replicas`.
  <!-- not run: WHY -->

Without one of the last four it must be `sh`, `console` or `toml`.
"""

import dataclasses
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[3]
MARK = re.compile(r"<!-- (given|then|file|excerpt|needs|not run): (\S.*) -->")
NEEDS = {"engine", "cluster", "replicas"}


@dataclasses.dataclass
class Block:
    place: str
    language: str
    text: str
    marks: dict

    @property
    def is_shell(self):
        return self.language in ("sh", "console")


@dataclasses.dataclass
class Section:
    """What lies under one `#` or `##` heading. Its blocks run in order, and need no other section's."""
    name: str
    blocks: list


class Page:
    def __init__(self, path, root=ROOT):
        self.path, self.name = path, str(path.relative_to(root))
        self.sections, self.anchors, self.links = [Section(self.name, [])], set(), []
        self.stray_comments = []
        tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text())
        comments = []
        for token, following in zip(tokens, [*tokens[1:], None]):
            if token.type == "html_block" and token.content.startswith("<!--"):
                comments.append(token.content.strip())
                continue
            if token.type in ("fence", "code_block"):
                self._add_block(token, comments)
            else:
                self.stray_comments += comments
            comments = []
            if token.type == "heading_open":
                self._add_heading(token.tag, following)
            self.links += [child.attrs[key] for child in token.children or () for key in ("href", "src")
                           if key in child.attrs]
        self.stray_comments += comments

    def _add_block(self, token, comments):
        marks = {}
        for comment in comments:
            if (mark := MARK.fullmatch(comment)) and mark[1] not in marks:
                marks[mark[1]] = mark[2]
            else:
                self.stray_comments.append(comment)
        self.sections[-1].blocks.append(Block(f"{self.name}:{token.map[0] + 1}", token.info, token.content, marks))

    def _add_heading(self, tag, title):
        """The anchor is the one that GitHub makes."""
        text = "".join(child.content for child in title.children)
        anchor = stem = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
        repeats = 0
        while anchor in self.anchors:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        self.anchors.add(anchor)
        if tag == "h2":
            self.sections.append(Section(f"{self.name}#{anchor}", []))

    def targets(self):
        """Each link within the project, with its file and its anchor."""
        for link in self.links:
            url = urlsplit(link)
            if not url.scheme:
                yield link, (self.path.parent / unquote(url.path)).resolve() if url.path else self.path, url.fragment

    def broken_links(self):
        return [link for link, path, anchor in self.targets()
                if not path.exists() or anchor and (path.suffix != ".md" or anchor not in Page(path, "/").anchors)]

    def untested(self):
        """The places of the blocks that nothing would test, and the comments that mark nothing."""
        return self.stray_comments + [
            block.place for section in self.sections for index, block in enumerate(section.blocks)
            if not _is_tested(block, section.blocks[index + 1:])]


def _is_tested(block, later):
    marks = block.marks
    if "not run" in marks:
        return len(marks) == 1
    if "needs" in marks:
        return block.is_shell and marks["needs"] in NEEDS
    if "file" in marks and block.language != "toml":
        return "then" in marks or any(
            other.is_shell and marks["file"] in other.text and "not run" not in other.marks for other in later)
    return "excerpt" in marks or block.is_shell or block.language == "toml"


def all_pages():
    folders = [path for path in ROOT.iterdir() if not path.name.startswith((".", "build"))]
    paths = [*ROOT.glob("*.md"), *(path for folder in folders for path in folder.rglob("*.md"))]
    return [Page(path) for path in sorted(paths)]


def sections_to_run(pages, needs=None):
    """The sections, cut down to the blocks that need just this."""
    cut = [Section(section.name, [block for block in section.blocks
                                  if "not run" not in block.marks and block.marks.get("needs") == needs])
           for page in pages for section in page.sections]
    return [section for section in cut if section.blocks]
