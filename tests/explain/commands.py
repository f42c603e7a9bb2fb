"""Runs the command line in this process, for speed, or on a terminal of its own."""

import fcntl
import io
import json
import os
import pty
import select
import struct
import subprocess
import termios
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import click
import pytest
import yaml

from nodesmith.cli.main import main
from tests.harness import DEADLINE, NODESMITH
from tests.lab.nodes.processes import is_waiting, wait_until


@dataclass
class Answer:
    code: int
    out: str
    err: str


def run(*arguments, expect=0, on_terminal=False):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    out.isatty = lambda: on_terminal
    argv = ["nodesmith", *map(str, arguments)]
    with (
        mock.patch("sys.argv", argv),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exit_,
    ):
        main()
    answer = Answer(exit_.value.code, *(one.buffer.getvalue().decode() for one in (out, err)))
    assert expect in (None, answer.code), f"exit {answer.code}\n{answer.out}{answer.err}"
    return answer


def data(*arguments, expect=0):
    return json.loads(run(*arguments, "-o", "json", expect=expect).out)


def write(directory, *objects):
    """Replaces the directory's one manifest, and returns it."""
    directory.mkdir(exist_ok=True)
    path = directory / "manifest.yaml"
    path.write_text(yaml.safe_dump_all(json.loads(json.dumps(objects))))
    return path


def chains(cause):
    return [[f"{link['kind']}/{link['name']}" for link in chain] for chain in cause["chains"]]


def by_reason(answer):
    reasons = [cause["reason"] for cause in answer["causes"]]
    assert len(set(reasons)) == len(reasons), answer
    return dict(zip(reasons, answer["causes"], strict=True))


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self._bytes = process, descriptor, b""

    @property
    def raw(self):
        return self._bytes.decode(errors="replace").replace("\r\n", "\n")

    @property
    def text(self):
        return click.unstyle(self.raw)

    def read_until(self, wanted):
        end = time.monotonic() + DEADLINE
        while wanted not in self.text:
            assert time.monotonic() < end and self._read(), f"no {wanted!r} in:\n{self.text}"

    def type(self, keys):
        # Python misses a Ctrl-C in the instant before it blocks, and output or a pipe times it so.
        wait_until(lambda: is_waiting(self.process.pid), "the command to wait", interval=0.01)
        os.write(self._descriptor, keys.encode())

    def finish(self):
        end = time.monotonic() + DEADLINE
        while self._read():
            assert time.monotonic() < end, f"still running:\n{self.text}"
        assert "Traceback" not in self.text, self.text
        return self.process.wait(DEADLINE)

    def _read(self):
        try:
            if select.select([self._descriptor], [], [], 0.2)[0]:
                self._bytes += os.read(self._descriptor, 65536)
        except OSError:  # the other end has closed
            return False
        return True


@contextmanager
def terminal(*arguments, **environment):
    """80 columns by 24 lines. It is the controlling terminal, so Ctrl-C works."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
    inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")}
    process = subprocess.Popen(
        ["setsid", "--ctty", *NODESMITH, *map(str, arguments)],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=inherited | {"TERM": "xterm"} | environment,
    )
    os.close(theirs)
    try:
        yield Terminal(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
