"""`tenure plan` and `planned(...)`, as a user runs them."""

import csv
import gzip
import json
import os
import pty
import random
import signal
import subprocess

import pytest

SMALL = "id,lower,upper,size\na,0,2,2000\nb,1,3,4096\nc,2,4,1024\n"
# Five bytes are live at most, and it needs six.
TANGLE = [(0, 3, 3), (0, 1, 2), (1, 2, 1), (1, 4, 1), (2, 5, 1), (3, 5, 1), (3, 4, 2), (4, 6, 3)]
TANGLE += [(5, 6, 2)]


def as_csv(buffers):
    rows = [f"{i},{lower},{upper},{size}\n" for i, (lower, upper, size) in enumerate(buffers)]
    return "id,lower,upper,size\n" + "".join(rows)


def plan(tenure, *arguments, status=0, stdin=b""):
    code, output, errors = tenure.run("plan", "--json", *arguments, stdin=stdin)
    assert (code, errors) == (status, "")
    return json.loads(output)


def height_of(path):
    """Compares each buffer with all that are live as it starts."""
    with open(path, newline="") as file:
        rows = [
            [int(row[name]) for name in ("lower", "upper", "offset", "size")]
            for row in csv.DictReader(file)
        ]
    live = []
    for lower, upper, offset, size in sorted(rows):
        live = [other for other in live if other[0] > lower]
        assert all(high <= offset or offset + size <= low for _, low, high in live)
        live.append((upper, offset, offset + size))
    return max(offset + size for _, _, offset, size in rows)


def test_it_writes_the_columns_of_the_input_and_the_offset(tenure, write, tmp_path):
    text = "Size,note,buffer,start,end,gaps,alignment,offset\n"
    text += '10,"a, ""b""",x,0,4,1-2,,0\n'
    text += "20,,y,4,4,,16,\n"
    result = plan(tenure, write(text), "--output", tmp_path / "out.csv")
    assert (result["lower_bound_bytes"], result["height_bytes"]) == (30, 36)
    assert (result["status"], result["gap"]) == ("optimal", 0.2)
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "size,note,buffer,start,end,gaps,alignment,offset",
        '10,"a, ""b""",x,0,4,1-2,,0',
        "20,,y,4,4,,16,16",
    ]


def test_fixed_offsets_stay_unless_they_are_ignored(tenure, write):
    path = write("id,lower,upper,size,offset\na,0,2,10,100\nb,1,3,20,\n")
    result = plan(tenure, path)
    assert (result["fixed_buffers"], result["height_bytes"], result["gap"]) == (1, 110, 0)
    assert "--ignore-offsets" in tenure.run("plan", path)[1]
    assert plan(tenure, path, "--ignore-offsets")["height_bytes"] == 30
    clash = plan(tenure, write("id,lower,upper,size,offset\na,0,2,9,0\nb,1,3,9,8\n"), status=1)
    assert (clash["status"], clash["height_bytes"]) == ("impossible", None)


def test_it_says_when_fixed_offsets_raise_the_height(tenure, write):
    def text(offset, *arguments):
        path = write(f"id,lower,upper,size,offset\na,0,2,500,0\nb,1,3,500,{offset}\n")
        assert plan(tenure, path)["peak_live_bytes"] == 1000
        return tenure.run("plan", path, *arguments)[1]

    assert "500 B (50.0%) above the peak of live bytes, 1000 B" in text(1000)
    assert "add --ignore-offsets" in text(1000)
    assert "none with the fixed offsets is lower" in text(1000)
    assert "above the peak" not in text(501)
    assert "above the peak" in text(501, "--capacity", 1000)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + SMALL.replace("\n", "\r\n") + ",,,\r\n",
        SMALL.replace(",", "\t").encode("utf-16"),
        "Buffers;;;\n\n" + SMALL.replace(",", ";").replace("4096", "4.096").replace("id", "ID "),
        SMALL.replace("2000", '"2,000"').replace("1024", "1024.0") + "Total,3,9,7120\n",
        gzip.compress(SMALL.encode()),
    ],
)
def test_a_csv_as_spreadsheets_save_it_gives_the_same_plan(tenure, write, tmp_path, content):
    plan(tenure, "-", "--output", tmp_path / "plain.csv", stdin=SMALL.encode())
    plan(tenure, write(content), "--output", tmp_path / "saved.csv")
    assert (tmp_path / "saved.csv").read_text() == (tmp_path / "plain.csv").read_text()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("d,0,1,-5", "the size is negative"),
        ("d,7,6,5", "the lifetime is reversed"),
        ("b,0,1,5", "duplicate id 'b', which line 3 has too"),
        ("d,0,1,9223372036854775000", "the sum of the sizes so far overflows"),
        ("d,0,1,18446744073709551616", "size '18446744073709551616' is too large"),
        ("d,0,1.5,5", "upper '1.5' is not a whole number"),
    ],
)
def test_a_bad_row_is_named_and_the_output_is_kept(tenure, write, row, cause):
    earlier = "id,lower,upper,size,offset\nearlier,0,1,8,0\n"
    path, output = write(SMALL + row), write(earlier, "out.csv")
    assert f"{path}: line 5: {cause}" in tenure.refusal("plan", path, "--output", output)
    assert output.read_text() == earlier


def test_other_bad_input(tenure, write, tmp_path):
    assert "no column 'size'" in tenure.refusal("plan", write("id,lower,upper\na,0,1\n"))
    later = write("id,lower,upper,size,offset,tenure_plan_version\na,0,1,8,0,2\n")
    assert "line 2: this plan is of version 2" in tenure.refusal("plan", later)
    good = write(SMALL)
    for option, value in [("--time", "-1"), ("--time", "nan"), ("--capacity", "lots")]:
        assert option in tenure.refusal("plan", good, f"{option}={value}")
    assert "--output" in tenure.refusal("plan", good, "--output", tmp_path / "no/such.csv")
    assert "No space" in tenure.refusal("plan", good, "--output", "/dev/full")


def test_impossible_and_not_found_are_different_answers(tenure, write, tmp_path):
    arguments = [write(as_csv(TANGLE)), "--output", tmp_path / "out.csv", "--capacity"]
    for time, status, words in [(200, "impossible", "Proved"), (0, "not_found", "None found")]:
        assert plan(tenure, *arguments, 5, "--time", time, status=1)["status"] == status
        assert words in tenure.run("plan", *arguments, 5, "--time", time)[1]
    assert not (tmp_path / "out.csv").exists()
    assert plan(tenure, *arguments, 6, "--time", 200)["fits"]
    assert height_of(tmp_path / "out.csv") == 6


def test_it_shows_progress_and_gives_its_best_plan_on_ctrl_c(tenure, write, tmp_path):
    dice = random.Random(1)
    starts = [dice.randrange(300) for _ in range(3000)]
    path = write(as_csv((t, t + dice.randint(1, 20), dice.randint(1, 10**6)) for t in starts))
    screen, terminal = pty.openpty()
    command = [tenure.program, "plan", path, "--time=200", "--threads=1", "--json"]
    with subprocess.Popen(
        [*command, "--output", tmp_path / "out.csv"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
    ) as process:
        os.close(terminal)
        shown = b""
        while b"gap" not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0])
    os.close(screen)
    assert (process.returncode, result["status"], result["interrupted"]) == (0, "found", True)
    assert height_of(tmp_path / "out.csv") == result["height_bytes"]


def test_a_trace_is_planned_and_replayed_from_its_plan(tenure, example, tmp_path):
    result = plan(tenure, example, "--output", tmp_path / "plan.csv", "--time", 200)
    assert result["gap"] < 0.001
    spec = f"planned(plan={tmp_path / 'plan.csv'})"
    replay = tenure.replay(example, "--allocator", spec, "--passes", 3)
    assert result["lower_bound_bytes"] == replay["trace"]["peak_live_bytes"]
    assert replay["results"][0]["peak_reserved_bytes"] == result["height_bytes"]
    assert replay["results"][0]["driver_calls"][1:] == [0, 0]


def test_planned_needs_a_plan(tenure, example, write):
    errors = tenure.refusal("replay", example, "--allocator", f"planned(plan={write(SMALL)})")
    assert "has no offset; 'tenure plan --output' writes one" in errors


def test_the_public_hard_problems_fit(tenure, shared, tmp_path):
    paths = sorted(shared.glob("plans/*.1048576.csv"))
    assert paths
    for path in paths:
        plan(tenure, path, "--capacity=1MiB", "--time=200", "--output", tmp_path / "out.csv")
        assert height_of(tmp_path / "out.csv") <= 2**20


def test_the_public_large_problems_come_near_their_bound(tenure, shared):
    paths = [path for path in shared.glob("plans/*.csv") if "1048576" not in path.name]
    assert paths
    for path in paths:
        capacity = plan(tenure, path, "--ignore-offsets", "--time=0")["lower_bound_bytes"] * 1.003
        assert plan(tenure, path, "--ignore-offsets", "--time=200", "--capacity", int(capacity))[
            "fits"
        ]
