"""The page in a real browser. Each test ends by checking that it complained of nothing, and asked
for nothing but itself."""

import pickle
import re

import pytest
from browser import Browser, find_chromium

MIB = 1 << 20
BASE = 0xFFFF_7F00_0000_0000  # more than a script's numbers can hold
HOSTILE = "x</script><b>"


def snapshot():
    """A block of 60 MiB stays throughout. Above it, one of 40 is there for the first half."""

    def entry(action, offset, size, time, *files):
        frames = [{"filename": file, "line": 7, "name": HOSTILE} for file in files]
        block = {"addr": BASE + offset, "size": size}
        return {"action": action, **block, "time_us": time, "frames": frames}

    events = [
        entry("alloc", 0, 60 * MIB, 0, "site-packages/torch/nn/a.py", HOSTILE),
        entry("alloc", 60 * MIB, 40 * MIB, 10, "x<!--<script>.py"),
    ]
    for index in range(50):
        events += [entry(action, 100 * MIB, 512, 20) for action in ("alloc", "free_completed")]
        if index == 25:
            events.append(entry("free_completed", 60 * MIB, 40 * MIB, 20))
    events.append(entry("alloc", 100 * MIB, 512, 5_000_000))
    events.append({"action": "oom", "size": 500 * MIB, "device_free": 0})
    return pickle.dumps({"device_traces": [events]})


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not find_chromium():
        pytest.skip("Chromium is not installed; ./dev test --full installs it")
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tenure, write, tmp_path):
    page = tmp_path / "page.html"

    def open_page(content, *arguments, status=0, **window):
        tenure.replay(write(content), "--html", page, *arguments, status=status)
        browser.open(page, **{"height": 2000, **window})
        return browser

    yield open_page
    assert browser.complaints() == []
    assert browser.requests() == [page.as_uri()]


def hover(page, across, down, canvas="#map"):
    page.mouse("Moved", page.point_in(canvas, across, down))
    return page.text("#tooltip")


def press(page, label):
    page.evaluate(
        f"[...document.querySelectorAll('button')].find(b => b.innerText === '{label}').click()"
    )
    page.settle()


def shown(page):
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", page.text("#range"))]


def test_hover_gives_the_size_address_and_stack_of_the_block_there(show):
    page = show(snapshot())
    lower, upper = hover(page, 0.3, 0.8), hover(page, 0.3, 0.25)
    assert lower.startswith(f"60.00 MiB\n62,914,560 bytes at {BASE:#x}\nLive from event 1 to the")
    assert lower.endswith(f"site-packages/torch/nn/a.py:7 in {HOSTILE}\n{HOSTILE}:7 in {HOSTILE}")
    assert upper.startswith(f"40.00 MiB\n41,943,040 bytes at {BASE + 60 * MIB:#x}\n")
    assert hover(page, 0.9, 0.25) == ""
    page.click(page.point_in("#map", 0.3, 0.8))
    assert page.text("#pinned") == lower


def test_names_are_shown_as_typed(show):
    page = show(snapshot())
    hover(page, 0.3, 0.8)
    page.evaluate("document.querySelector('details').open = true")
    for selector in ("#verdict", "#holders summary", "#holders .stack", "#tooltip", "#map-legend"):
        assert f"{HOSTILE}:7" in page.text(selector)
    assert "x<!--<script>.py:7" in page.text("#holders")
    assert page.evaluate("[document.querySelectorAll('b').length, document.scripts.length]") == [
        0,
        2,
    ]


def test_zoom_keeps_what_is_under_the_pointer_and_can_be_moved_and_reset(show):
    page = show(snapshot())
    whole = shown(page)
    page.mouse("Wheel", page.point_in("#map", 0.3, 0.25), deltaX=0, deltaY=-400)
    page.evaluate(
        "new Promise(done => { const look = () => "
        "byId('range').innerText.includes('events 0 ') ? requestAnimationFrame(look) "
        ": done(); look(); })"
    )  # a wheel event arrives in its own time
    low, high = shown(page)
    assert whole[0] < low < high < low + whole[1] / 2
    assert hover(page, 0.3, 0.25).startswith("40.00 MiB")
    assert hover(page, 0.95, 0.7).startswith("40.00 MiB")  # which was the other block's place
    page.drag(page.point_in("#map", 0.8), page.point_in("#map", 0.3))
    assert shown(page)[0] > low
    press(page, "Reset")
    assert shown(page) == whole
    press(page, "+")
    assert shown(page)[0] > 0
    page.call("Input.dispatchKeyEvent", type="keyDown", key="0")
    page.settle()
    assert shown(page) == whole


def test_the_chart_and_the_map_have_each_allocator_and_the_clock(show):
    page = show(snapshot())
    lines = hover(page, 0.9, 0.5, "#chart").split("\n")
    assert lines[2:] == ["torch: 102.00 MiB", "torch-expandable: 102.00 MiB", "pool: 102.00 MiB"]
    assert lines[1] == "live: 60.00 MiB"
    assert page.text("#layouts").split() == ["recorded", "torch", "torch-expandable", "pool"]
    for layout in ("torch", "pool"):
        press(page, layout)
        tooltip = hover(page, 0.3, 0.8)
        assert tooltip.startswith("60.00 MiB")
        assert f"{BASE:#x}" not in tooltip
    press(page, "Clock")
    assert page.text("#range") == "Showing 0.00 s to 5.00 s."
    assert hover(page, 0.3, 0.25) == ""


CONTRAST = """(() => {
  const light = color => color.match(/\\d+/g).slice(0, 3)
      .map(v => ((v / 255 + 0.055) / 1.055) ** 2.4)
      .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const card = light(getComputedStyle(byId("verdict")).backgroundColor);
  const ratios = [...document.querySelectorAll("p, td, th, h3")]
      .map(node => light(getComputedStyle(node).color) / card);
  return [card > 0.5, Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio)))];
})()"""


@pytest.mark.parametrize(("scheme", "width"), [("light", 360), ("dark", 1280)])
def test_it_is_readable_in_light_and_dark_and_when_narrow(show, example, scheme, width):
    page = show(example.read_bytes(), "--allocator", "pool", scheme=scheme, width=width)
    is_light, contrast = page.evaluate(CONTRAST)
    assert (is_light, contrast >= 4.5) == (scheme == "light", True)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("records", "arguments", "status"),
    [
        ("", (), 0),
        ("refused 5", (), 0),
        (f"alloc 1 {1 << 55}", (), 1),
        ("alloc 1 5\nalloc 2 9000000", ("--capacity", "4m"), 1),
        ("alloc 1 5", ("--allocator", "arena(size=8m)", "--capacity", "4m"), 1),
    ],
)
def test_odd_traces_draw(show, records, arguments, status):
    page = show(f"tenure-trace 1\n{records}\nend\n", *arguments, status=status)
    assert hover(page, 0.95, 0.5, "#chart").startswith("Event")
    assert "NaN" not in hover(page, 0.5, 0.5) + page.text("body")


def test_a_state_alone_fills_the_width(show):
    blocks = [{"size": MIB, "state": state} for state in ("active_allocated", "inactive")]
    page = show(pickle.dumps([{"address": BASE, "total_size": 2 * MIB, "blocks": blocks}]))
    assert [hover(page, across, 0.8)[:8] for across in (0.1, 0.95)] == ["1.00 MiB"] * 2
    assert hover(page, 0.5, 0.2) == ""
