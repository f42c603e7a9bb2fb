"""Runs work on another core, which Python's threads cannot do.

A process pool would close the work's standard input, and its workers outlive a killed parent.
"""

import gc
import os
import pickle
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, NoReturn, TypeVar, cast

Result = TypeVar("Result")
Tell = Callable[[str], None]  # sends one line of news, which is not empty

MOST_NUMBERS = 256  # each is one byte in a pipe


class Fork(Generic[Result]):
    """A fork sends its lines of news, then an empty line, and then its answer."""

    def __init__(self, child: socket.socket) -> None:
        self._child = child
        self._is_working = True
        self._answer: tuple[Result, Exception | None] | None = None

    async def news(self) -> AsyncIterator[str]:
        """Yields what the work tells, until it has ended."""
        import asyncio  # the fork may have no need of it

        loop = asyncio.get_running_loop()
        while self._is_working:
            readable = asyncio.Event()
            loop.add_reader(self._child, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(self._child)
            if line := self._next_line():
                yield line

    def result(self) -> Result:
        """Waits for the work's result, or raises its error."""
        while self._is_working:
            self._next_line()
        result, error = self._answer = self._answer or self._receive()
        if error:
            raise error
        return result

    def _next_line(self) -> str:
        # A buffer would hold lines of which the event loop does not know.
        with self._child.makefile("rb", buffering=0) as stream:
            line = stream.readline().decode().removesuffix("\n")
        self._is_working = bool(line)
        return line

    def _receive(self) -> tuple[Result, Exception | None]:
        try:
            with self._child.makefile("rb") as stream:
                return cast(tuple[Result, Exception | None], pickle.load(stream))
        except (EOFError, pickle.UnpicklingError):
            raise ChildProcessError(
                "a process that did part of the work was ended; check that there is enough memory"
            ) from None


@contextmanager
def in_fork(work: Callable[[Tell], Result]) -> Iterator[Fork[Result]]:
    """Starts `work` in a fork.

    `work` may use no connection or thread of this process, and may print nothing. It is
    interrupted once this process leaves the block, or dies.
    """
    gc.freeze()  # or each collection would copy the pages that the two processes share
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        ours.close()
        _answer(work, theirs)
    theirs.close()
    try:
        yield Fork(ours)
    finally:
        ours.close()
        os.waitpid(child, 0)


@contextmanager
def shared_numbers(count: int) -> Iterator[Iterator[int]]:
    """Counts from 0. Each number goes to only one of this process and the forks that it makes."""
    source, sink = os.pipe()
    os.write(sink, bytes(range(count)))
    os.close(sink)
    with open(source, "rb", buffering=0) as numbers:  # noqa: PTH123
        yield map(ord, iter(lambda: numbers.read(1), b""))


def _answer(work: Callable[[Tell], object], parent: socket.socket) -> NoReturn:
    def tell(line: str) -> None:
        parent.sendall(f"{line}\n".encode())

    try:
        signal.signal(signal.SIGTERM, _interrupt_once)
        threading.Thread(target=_interrupt_on_close, args=[parent, threading.get_ident()]).start()
        try:
            answer: tuple[object, Exception | None] = work(tell), None
        except Exception as error:
            import traceback

            error.add_note(f"In the fork:\n{traceback.format_exc()}")  # pickle drops tracebacks
            answer = None, error
        parent.sendall(b"\n" + pickle.dumps(answer))
    finally:
        os._exit(0)


def _interrupt_once(*_: object) -> NoReturn:
    """An exception lets the work end any program that it has started."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


def _interrupt_on_close(parent: socket.socket, worker: int) -> None:
    with suppress(ConnectionError):
        parent.recv(1)
    while True:  # Python misses a signal that comes in the instant before it blocks.
        signal.pthread_kill(worker, signal.SIGTERM)
        time.sleep(0.1)
