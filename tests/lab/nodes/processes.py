"""Commands and daemons inside the lab's namespaces, and the network seen from there."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

CLONE_NEWNET = 0x40000000
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def wait_until(condition: Callable, what: str, timeout: float = 90, interval: float = 0.1):
    """Polls until `condition()` is truthy, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return value


def _processes() -> Iterator[tuple[int, str, int]]:
    """Yields the id, the state and the parent of each."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, *_ = stat.read_text().rpartition(")")[2].split()
            yield int(stat.parent.name), state, int(parent)


def is_waiting(process: int) -> bool:
    """Whether the process and its children are all asleep, or have ended."""
    return all(state in "SZ" for pid, state, parent in _processes() if process in (pid, parent))


def child_of(parent: int) -> int | None:
    return next((pid for pid, _, its_parent in _processes() if its_parent == parent), None)


class Daemon:
    """A background process. It needs no stopping, as it dies with its node or sandbox."""

    def __init__(self, nsenter: subprocess.Popen, log: Path):
        self._nsenter = nsenter
        self.log = log

    @property
    def running(self) -> bool:
        return self._nsenter.poll() is None

    @property
    def pid(self) -> int | None:
        """Its id as the test process sees it, or None once it has ended."""
        while self.running:
            if pid := child_of(self._nsenter.pid):
                return pid
        return None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def stop(self, number: int = signal.SIGTERM, timeout: float = 60) -> int:
        # nsenter passes no signal on, so the signal goes to its child.
        if pid := self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return self._nsenter.wait(timeout)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)


class Namespaces:
    """What a sandbox and a node have in common: a process 1 whose namespaces can be entered."""

    init_pid: int
    logs: Path
    temporary_directory: str

    def __init__(self) -> None:
        self._daemons: list[Daemon] = []

    def prefix(self) -> list[str]:
        """The command prefix that enters these namespaces."""
        raise NotImplementedError

    def environment(self, extra: dict[str, str] | None = None) -> dict[str, str]:
        """Nothing is inherited: above all no proxy, and no SSL_CERT_FILE."""
        scratch = self.temporary_directory
        return {
            "PATH": PATH,
            "LANG": "C.UTF-8",
            "HOME": scratch,
            "TMPDIR": scratch,
            **(extra or {}),
        }

    def run(self, *argv, input=None, env=None, check=True, timeout=120):
        """Runs a command to its end. Output is text, unless `input` is bytes."""
        result = subprocess.run(
            [*self.prefix(), *map(str, argv)],
            input="" if input is None else input,
            env=self.environment(env),
            text=not isinstance(input, bytes),
            capture_output=True,
            timeout=timeout,
        )
        if check and result.returncode:
            raise AssertionError(
                f"{argv} ended with {result.returncode}:\n{result.stdout}\n{result.stderr}"
            )
        return result

    def start(self, *argv, env=None, name=None) -> Daemon:
        log = self.logs / f"{name or Path(argv[0]).name}-{len(self._daemons)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*self.prefix(), *map(str, argv)],
                env=self.environment(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._daemons.append(Daemon(process, log))
        return self._daemons[-1]

    @contextlib.contextmanager
    def network(self) -> Iterator[None]:
        """Sockets, threads and processes that this thread makes meanwhile are on this network.

        Names still resolve as on the machine, so use addresses, and do not `await` in here.
        """
        with (
            Path("/proc/thread-self/ns/net").open() as outside,
            Path(f"/proc/{self.init_pid}/ns/net").open() as inside,
        ):
            _enter_network(inside.fileno())
            try:
                yield
            finally:
                _enter_network(outside.fileno())

    def _boot(self, argv: list, depth: int, **options) -> subprocess.Popen:
        """Starts a process 1, `depth` forks below `argv`, and waits for it to say `ready`."""
        log = self.logs / "init.log"
        with log.open("ab") as errors:
            process = subprocess.Popen(
                list(map(str, argv)), stdout=subprocess.PIPE, stderr=errors, **options
            )
        with process.stdout:
            if process.stdout.readline() != b"ready\n":
                process.wait()
                raise ChildProcessError(log.read_text())
        self.init_pid = process.pid
        for _ in range(depth):
            self.init_pid = child_of(self.init_pid)
        return process

    def _reap_daemons(self) -> None:
        for daemon in self._daemons:
            daemon.kill()


def _enter_network(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")
