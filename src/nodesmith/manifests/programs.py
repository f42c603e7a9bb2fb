"""Runs the programs that stand between a repository and its objects: git, kustomize and sops."""

import os
import selectors
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from nodesmith.formats.quantity import format_size
from nodesmith.formats.yaml import MAX_SIZE

_TIMEOUT = 120
_LONGEST_ERROR = 4000


class ProgramFailed(Exception):
    """Its text is a clause that starts with the program's name."""


def output_of(
    *command: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    name = Path(command[0]).name
    with tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        try:
            process = subprocess.Popen(
                command, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env
            )
        except FileNotFoundError:
            raise ProgramFailed(f"{name} is not on the PATH") from None
        except OSError as error:
            raise ProgramFailed(f"{name} cannot be run: {error.strerror}") from None
    with process:
        try:
            output, errors = _read_to_the_end(process, name)
        except (TimeoutError, subprocess.TimeoutExpired):
            raise ProgramFailed(f"{name} gave no answer in {_TIMEOUT}s") from None
        finally:
            process.kill()
    if process.returncode:
        said = errors[:_LONGEST_ERROR].decode(errors="replace").strip()
        raise ProgramFailed(f"{name} says: {said or f'exit status {process.returncode}'}")
    return output


def _read_to_the_end(process: subprocess.Popen[bytes], name: str) -> list[bytes]:
    """Like `communicate`, which would keep any amount of output."""
    assert process.stdout and process.stderr
    printed = {pipe.fileno(): bytearray() for pipe in (process.stdout, process.stderr)}
    end = time.monotonic() + _TIMEOUT
    with selectors.DefaultSelector() as selector:
        for pipe in printed:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if time.monotonic() > end:
                raise TimeoutError
            for key, _ in selector.select(end - time.monotonic()):
                if not (piece := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fd)
                printed[key.fd] += piece
                if len(printed[key.fd]) > MAX_SIZE:
                    limit = f"the limit of {format_size(MAX_SIZE)}; give it less at once"
                    raise ProgramFailed(f"{name} prints more than {limit}")
    process.wait(end - time.monotonic())
    return list(map(bytes, printed.values()))
