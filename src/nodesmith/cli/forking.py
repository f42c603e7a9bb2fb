"""Runs work on another core, which Python's threads cannot do.

A process pool would close the work's standard input, and its workers outlive a killed parent.
"""

import gc
import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NoReturn, TypeVar, cast

Result = TypeVar("Result")


@contextmanager
def in_fork(work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Starts `work` in a fork, and gives a function that waits for its result or its error.

    `work` may use no connection or thread of this process, and may print nothing.
    """
    gc.freeze()  # or each collection would copy the pages that the two processes share
    reading, writing = os.pipe()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # a starting fork would lose it
    if (child := os.fork()) == 0:
        os.close(reading)
        _answer(work, os.fdopen(writing, "wb"))
    os.close(writing)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        with os.fdopen(reading, "rb") as pipe:
            yield lambda: cast(Result, _receive(pipe))
    except BaseException:
        os.kill(child, signal.SIGINT)  # it then ends any program that it has started
        raise
    finally:
        os.waitpid(child, 0)


def _answer(work: Callable[[], object], pipe: IO[bytes]) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        try:
            answer: tuple[object, Exception | None] = work(), None
        except Exception as error:
            import traceback

            error.add_note(f"In the fork:\n{traceback.format_exc()}")  # pickle drops tracebacks
            answer = None, error
        pickle.dump(answer, pipe)
        pipe.flush()
    finally:
        os._exit(0)


def _receive(pipe: IO[bytes]) -> object:
    try:
        result, error = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise ChildProcessError(
            "a process that did part of the work was ended; check that there is enough memory"
        ) from None
    if error:
        raise error
    return result
