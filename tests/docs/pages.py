"""The pages of the manual and their fenced blocks.

A block is named by its page, heading and language: "allocators/arena.cpp", and "arena-2.cpp" for
the next such. One with no language is "text". As a program, this writes each block to a file of
its name, for C and C++ to include.
"""

import collections
import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# All that differs between an example as it is written and as it is run.
REPLACEMENTS = {
    r'"https?://[^/"]+': 'endpoint + "',  # the test's own server, on loopback
    r'(interfaces ?= ?[\[{])"[^\]}]+"': r'\1"lo"',
    r"\bdir=/[\w/-]+": "dir=scratch",
    r"\bsize=(?!1GiB)\d+[GT]iB": "size=16MiB",
}


@dataclass
class Block:
    name: str
    page: Path
    line: int
    language: str
    text: str = ""

    def runnable(self):
        text = self.text
        for pattern, replacement in REPLACEMENTS.items():
            text = re.sub(pattern, replacement, text)
        return text

    def run(self, **names):
        """Runs Python with these names in scope, and returns those that it leaves."""
        exec(compile("\n" * self.line + self.runnable(), self.page, "exec"), names)
        return names


@dataclass
class Page:
    path: Path
    prose: str = ""
    anchors: list = field(default_factory=list)
    blocks: list = field(default_factory=list)


def anchor_of(heading, taken):
    """As GitHub makes it."""
    plain = re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
    anchor, count = plain, 0
    while anchor in taken:
        count += 1
        anchor = f"{plain}-{count}"
    return anchor


def read_page(path):
    page, counts, block, closing = Page(path), collections.Counter(), None, None
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(True), 1):
        if block and line.strip() == closing:
            block = None
        elif block:
            block.text += line
        elif fence := re.match(r"\s*(`{3,}|~{3,})\s*(\w*)", line):
            closing, language = fence[1], fence[2] or "text"
            heading = page.anchors[-1] if page.anchors else "top"
            counts[heading, language] += 1
            ordinal = "" if counts[heading, language] == 1 else f"-{counts[heading, language]}"
            block = Block(f"{path.stem}/{heading}{ordinal}.{language}", path, number, language)
            page.blocks.append(block)
        else:
            page.prose += line
            if title := re.match(r"#+ (.*)", line):
                page.anchors.append(anchor_of(title[1], page.anchors))
    return page


PAGES = [read_page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
BLOCKS = {block.name: block for page in PAGES for block in page.blocks}


def write_blocks(folder):
    """Leaves a file alone if it is up to date, so that a change of wording compiles nothing."""
    wanted = {}
    for name, block in BLOCKS.items():
        if block.language in ("c", "cpp"):
            wanted[folder / name] = block.runnable()
        elif block.language == "text":
            wanted[folder / name] = json.dumps(block.text) + "\n"
    for path in folder.glob("*/*"):
        if wanted.get(path) != path.read_text(encoding="utf-8"):
            path.unlink()
    for path, text in wanted.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_blocks(Path(sys.argv[1]))
