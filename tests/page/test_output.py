"""`--html` as a file. What it looks like is for test_page.py."""

import os

import pytest

TRACE = "tenure-trace 1\nsite 1 {{data}}</script><b>&amp;%ff\nalloc 1 4096 site=1\nend\n"
# How a page of the first release begins, without its style rules.
EARLIER = """<!doctype html>
<html lang="en">
<head>
<title>old.trace - Tenure</title>
</head>
<body>
<header>
  <p class="brand">Tenure replay</p>
"""


def test_the_page_has_the_verdict_and_keeps_text_as_text(tenure, write, tmp_path):
    page = write(EARLIER, "out.html")
    verdict = tenure.replay(write(TRACE, "<i>.trace"), "--html", page)["verdict"]
    html = page.read_text(encoding="utf-8")
    assert verdict["summary"] in html
    assert "{{data}}&lt;/script&gt;&lt;b&gt;&amp;amp;?" in html
    assert [html.count(tag) for tag in ("</script>", "<b>", "<i>", "://")] == [2, 0, 0, 0]
    assert sorted(os.listdir(tmp_path)) == ["<i>.trace", "out.html"]


def test_a_page_is_written_when_nothing_fits(tenure, write, tmp_path):
    tenure.replay(write(TRACE), "--capacity", 100, "--html", tmp_path / "out.html", status=1)
    assert "Live data alone is too large" in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_the_input_is_never_overwritten(tenure, write, tmp_path):
    path = write(TRACE)
    (tmp_path / "link").symlink_to(path)
    for output in (path, tmp_path / "link"):
        assert "it is the input" in tenure.refusal("replay", path, "--html", output)
    assert path.read_text() == TRACE


@pytest.mark.parametrize(("command", "option"), [("replay", "--html"), ("plan", "-o")])
def test_an_output_that_is_a_link_stays_one(tenure, write, tmp_path, command, option):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to(target)
    for _ in ("dangling", "existing"):
        assert tenure.run(command, write(TRACE), option, link)[0] == 0
        assert link.is_symlink()
        assert target.stat().st_size > 3
        target.write_text("")
    assert sorted(os.listdir(tmp_path)) == ["input", "link", "target"]


def test_bad_input_leaves_the_earlier_page(tenure, write):
    page = write(EARLIER, "out.html")
    tenure.refusal("replay", write("nonsense"), "--html", page)
    assert page.read_text() == EARLIER


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("absent/out.html", "No such file"),
        (".", "not the name of a file"),
        ("/dev/full", "No space"),
    ],
)
def test_an_output_that_cannot_be_written_is_named(tenure, write, tmp_path, output, cause):
    refusal = tenure.refusal("replay", write(TRACE), "--html", tmp_path / output)
    assert "--html: cannot write" in refusal
    assert cause in refusal
