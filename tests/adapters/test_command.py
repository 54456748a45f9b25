"""`tenure run` as a process between the user and the program."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest


def test_input_output_arguments_and_status_pass_through(run):
    script = 'cat; printf "[%s]" "$@"; echo oops >&2; exit 42'
    arguments = ["--record", "", "--", "a b", "--help"]
    result = run.command("--", "sh", "-c", script, "sh", *arguments, stdin="in\n", status=42)
    assert result.stdout == "in\n[--record][][--][a b][--help]"
    assert result.stderr.startswith("oops\ntenure: no adapter was used")


def test_the_dashes_are_optional_and_the_summary_can_be_left_out(run):
    result = run.command("--allocator", "pool", "--quiet", "echo", "--quiet")
    assert (result.stdout, result.stderr) == ("--quiet\n", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGPIPE])
def test_it_dies_of_the_signal_that_killed_the_program(run, number):
    code = f"""
        import os, signal
        if {number} != signal.SIGKILL:
            signal.signal({number}, signal.SIG_DFL)
        os.kill(os.getpid(), {number})
    """
    run(code, status=-number, TMPDIR=run.folder)
    assert list(run.folder.glob("tenure-run-*")) == []


def test_the_program_inherits_no_descriptor_mask_or_disposition_of_ours(run):
    show = "ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status"
    ignoring = ["env", "--ignore-signal=HUP,CHLD"]
    expected = run.plain(*ignoring, "bash", "-c", show).stdout
    assert run.plain(*ignoring, run.tenure, "run", "--", "bash", "-c", show).stdout == expected


# The real-time signal comes last and ends it, so every earlier one has been counted by then.
COUNTING = """
    import os, signal, sys
    watched = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    if sys.argv[1:]:
        os.setpgid(0, 0)
    print(os.getpid(), flush=True)
    while (number := signal.sigwait(watched)) != signal.SIGRTMIN:
        print(int(number), flush=True)
    sys.exit(7)
"""


def start(run, code, *arguments, before=(), **options):
    command = [*before, run.tenure, "run", "--quiet", run.python, run.script(code), *arguments]
    environment = {**run.environment, "TMPDIR": str(run.folder)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


def expect_once(process, number):
    assert int(process.stdout.readline()) == number
    process.send_signal(signal.SIGRTMIN)
    assert (process.stdout.read(), process.wait()) == ("", 7)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_to_it_or_its_group_reaches_the_program_once(run, send, number):
    with start(run, COUNTING, start_new_session=True) as process:
        process.stdout.readline()
        send(process.pid, number)
        expect_once(process, number)


def test_a_program_that_left_the_group_still_gets_the_signal(run):
    with start(run, COUNTING, "leave", start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTERM)
        expect_once(process, signal.SIGTERM)


def test_ctrl_c_on_a_terminal_reaches_the_program_once(run):
    keyboard, terminal = pty.openpty()
    with start(run, COUNTING, before=["setsid", "--ctty"], stdin=terminal) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        expect_once(process, signal.SIGINT)


def test_killing_it_kills_the_program(run):
    with start(run, COUNTING) as process:
        process.stdout.readline()
        process.kill()
        assert process.stdout.read() == ""  # which ends only when the program has


def test_the_reader_sees_the_program_close_its_output(run):
    with start(run, "import os; os.close(1); input()", stdin=subprocess.PIPE) as process:
        assert process.stdout.read() == ""
        assert Path(f"/proc/{process.pid}").exists()
        process.stdin.write("\n")
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--allocator", "pol"], "did you mean 'pool'"),
        (["--allocator", "pool(limt=1g)"], "did you mean 'limit'"),
        (["--allocator", "pool(limit=lots)"], "lots"),
        (["--allocator", "pool(host"], "column 10"),
        (["--allocator", "host"], "pool(host)"),
        (["--allocator", "pool(sim)"], "cannot compute in 'sim' memory"),
        (["--allocator", "arena"], "needs the key 'size'"),
        (["--record", "missing/out.trace"], "No such file or directory"),
        (["--record", "."], "must name a regular file"),
        (["--record", ""], "must name a regular file"),
        (["--lines"], "--record"),
        (["--allocater", "pool"], "--allocater"),
    ],
)
def test_a_bad_option_fails_before_the_program_starts(run, arguments, reason):
    result = run.command(*arguments, "--", "echo", "started", status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ([], "name the program"),
        (["no-such-program"], "cannot run 'no-such-program': No such file or directory"),
        (["train.py"], "put python before a script"),
        (["./program.py"], "cannot run './program.py': Permission denied"),
    ],
)
def test_a_program_that_cannot_start_is_bad_input(run, command, reason):
    run.script("pass")
    result = run.command("--", *command, status=2, TMPDIR=run.folder)
    assert result.stderr.count("\n") == 1
    assert reason in result.stderr
    assert list(run.folder.glob("tenure-run-*")) == []
