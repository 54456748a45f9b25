"""Every block has something that runs it, and every link leads somewhere."""

import re

import pytest
from docs.pages import BLOCKS, PAGES, ROOT, read_page


def without_runner(blocks):
    """test_commands.py takes every `sh` block. Any other is named, in quotes, by its test."""
    sources = [*ROOT.glob("tests/docs/*.*"), *ROOT.glob("tests/**/test_docs.py")]
    sources += ROOT.glob("tests/connectors/test_*.py")
    tests = "".join(path.read_text() for path in sources if path.name != "pages.py")
    return [b.name for b in blocks if b.language != "sh" and f'"{b.name}"' not in tests]


def dead_links(page):
    prose = re.sub(r"`[^`]*`", "", page.prose)
    for link in re.findall(r"\]\(([^)\s]+)", prose):
        if re.match(r"[a-z]+:", link):
            continue
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        if not target.exists() or (anchor and anchor not in read_page(target).anchors):
            yield link


def test_every_block_has_a_runner():
    assert {"c", "cpp", "python", "sh"} <= {block.language for block in BLOCKS.values()}
    assert not (names := without_runner(BLOCKS.values())), "\n".join(names)


def test_no_link_is_dead():
    dead = [f"{page.path.name}: {link}" for page in PAGES for link in dead_links(page)]
    assert not dead, "\n".join(dead)


def test_the_readme_leads_to_every_page(root):
    readme = (root / "README.md").read_text()
    assert [p.name for p in root.glob("docs/*.md") if f"(docs/{p.name})" not in readme] == []


@pytest.fixture
def sample(write):
    text = """# A `b`, c
```cpp
# no heading, and [no link](gone.md)
```
  ~~~cpp
  ~~~
## A b c
[1](#a-b-c) [2](new.md#a-b-c-1) [3](#no-heading) [4](gone.md) [5](https://example.com/gone)
"""
    return read_page(write(text, "new.md"))


def test_a_new_block_is_noticed(sample):
    names = [name.partition("/") for name in without_runner(sample.blocks)]
    assert names == [("new", "/", "a-b-c.cpp"), ("new", "/", "a-b-c-2.cpp")]


def test_a_dead_link_is_noticed(sample):
    assert list(dead_links(sample)) == ["#no-heading", "gone.md"]
