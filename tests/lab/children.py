"""Background processes that cannot outlive the tests, however those end."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


class Child:
    """A process in a group of its own, led by a shell that kills the group when we are gone."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ):
        self.log = log
        self._guard = subprocess.Popen(
            ["sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0
        )
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                process_group=self._guard.pid,
            )

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check_running(self) -> None:
        if (code := self.process.poll()) is not None:
            raise RuntimeError(f"{self.log.stem} exited with {code}:\n{self.output()[-3000:]}")

    def kill(self) -> None:
        if self._guard.returncode is None:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self.process.wait()
