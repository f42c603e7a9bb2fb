"""Runs work on another core, which Python's threads cannot do.

A process pool would close the work's standard input, and its workers outlive a killed parent.
"""

import gc
import os
import pickle
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, TypeVar, cast

Result = TypeVar("Result")


@contextmanager
def in_fork(work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Starts `work` in a fork, and gives a function that waits for its result or its error.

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
        yield lambda: cast(Result, _receive(ours))
    finally:
        ours.close()
        os.waitpid(child, 0)


def _answer(work: Callable[[], object], parent: socket.socket) -> NoReturn:
    try:
        # An exception lets the work end any program that it has started.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Thread(target=_interrupt_on_close, args=[parent, threading.get_ident()]).start()
        try:
            answer: tuple[object, Exception | None] = work(), None
        except Exception as error:
            import traceback

            error.add_note(f"In the fork:\n{traceback.format_exc()}")  # pickle drops tracebacks
            answer = None, error
        parent.sendall(pickle.dumps(answer))
    finally:
        os._exit(0)


def _interrupt_on_close(parent: socket.socket, worker: int) -> None:
    with suppress(ConnectionError):
        parent.recv(1)
    signal.pthread_kill(worker, signal.SIGTERM)


def _receive(child: socket.socket) -> object:
    try:
        with child.makefile("rb") as stream:
            result, error = pickle.load(stream)
    except (EOFError, pickle.UnpicklingError):
        raise ChildProcessError(
            "a process that did part of the work was ended; check that there is enough memory"
        ) from None
    if error:
        raise error
    return result
