"""Work in a fork ends as it would in the command itself, and leaves no process behind."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.harness import DEADLINE
from tests.lab.nodes.processes import is_waiting, wait_until

TOO_LONG = f"time.sleep({2 * DEADLINE})"


def program(work, meanwhile="pass", before="pass"):
    """In a process of its own, as a test's has threads."""
    text = f"""
        import asyncio, os, signal, sys, time
        from nodesmith.cli.forking import in_fork, shared_numbers
        from nodesmith.manifests.read import read_manifests
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        {before}
        with in_fork(lambda tell: {work}) as fork:
            {meanwhile}
            print(fork.result())"""
    return [sys.executable, "-c", textwrap.dedent(text)]


def run(work, meanwhile="pass", before="pass", **options):
    """This returns only once every process that holds the output has ended."""
    command = program(work, meanwhile, before)
    return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, **options)


def test_the_fork_reads_standard_input_and_may_answer_more_than_a_buffer_holds():
    assert run("sys.stdin.read() * 10**6", input="a").stdout == "a" * 10**6 + "\n"


def test_news_arrives_while_the_fork_still_works():
    work = "[tell('one'), tell('two'), os.read(source, 9)][-1]"
    meanwhile = (
        "news = fork.news(); wait = asyncio.new_event_loop().run_until_complete; "
        "os.write(sink, (wait(anext(news)) + wait(anext(news))).encode()); "
        "print(wait(anext(news, 'no more')))"
    )
    assert run(work, meanwhile, "source, sink = os.pipe()").stdout == "no more\nb'onetwo'\n"


def test_more_news_than_a_buffer_holds_need_not_be_heard():
    assert run("len([tell('x' * 100) for _ in range(10_000)])").stdout == "10000\n"


def test_each_shared_number_is_taken_once():
    take = "[number for number in numbers if not time.sleep(0.001)]"
    before = "sharing = shared_numbers(256); numbers = sharing.__enter__()"
    printed = run(take, f"print({take})", before).stdout.splitlines()
    assert sorted(number for line in printed for number in json.loads(line)) == list(range(256))


@pytest.mark.parametrize(
    ("work", "said"),
    [
        ("read_manifests(['-'], namespace=None)", "ManifestError: <stdin>:1: kind: is required"),
        ("read_manifests(['/dev/fd/4'], namespace=None)", "ManifestError: /dev/fd/4"),
        ("1 / 0", "in <lambda>\nZeroDivisionError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "check that there is enough memory"),
    ],
)
def test_a_failure_of_the_fork_is_raised_in_the_command(work, said):
    done = run(work, input="a: b")
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr


@pytest.mark.parametrize("delay", [0, 0.5], ids=["at work", "still starting"])
@pytest.mark.parametrize(
    ("end", "code"),
    [("sys.exit(7)", 7), ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL)],
)
def test_the_fork_ends_with_the_command(end, code, delay):
    start = f"os.register_at_fork(after_in_child=lambda: time.sleep({delay}))"
    done = run(TOO_LONG, meanwhile=f"time.sleep(0.1); {end}", before=start)
    assert (done.returncode, done.stderr) == (code, "")


def test_a_fork_that_misses_its_signal_is_still_interrupted_and_only_once():
    work = f"""def work(tell):
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            tell("ready")
            signal.sigwait([signal.SIGTERM])
            try:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
                {TOO_LONG}
            finally:
                time.sleep(0.5)
                os.write(1, b"tidied up")"""
    started = "asyncio.run(asyncio.wait_for(anext(fork.news()), None)); sys.exit()"
    done = run("work(tell)", meanwhile=started, before=work)
    assert (done.stdout, done.stderr) == ("tidied up", "")


def test_a_command_that_ignores_ctrl_c_has_a_fork_that_does():
    ignore = "signal.signal(signal.SIGINT, signal.SIG_IGN)"
    assert run("signal.raise_signal(signal.SIGINT) or 'done'", before=ignore).stdout == "done\n"


def test_ctrl_c_is_told_once():
    mark = "os.write(1, b'.')"
    command = program(f"{mark} and {TOO_LONG}", meanwhile=mark)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        assert process.stdout.read(2) == b".."
        wait_until(lambda: is_waiting(process.pid), "both to wait")
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=DEADLINE)[1].count(b"Traceback") == 1
