"""Ends a command in good order on Ctrl-C, when its job is cancelled, or when its terminal closes.

asyncio knows only Ctrl-C. It raises a second one anywhere in its loop, which can then hang.
"""

import atexit
import os
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

if TYPE_CHECKING:
    import asyncio

Result = TypeVar("Result")

_GRACE_SECONDS = 5
_running: list["asyncio.Task[Any]"] = []  # a fork's own task comes after its parent's


@contextmanager
def ending_in_order() -> Iterator[None]:
    """The first signal interrupts the block, which then raises Abort.

    One Ctrl-C waits for any cleanup. A second, or another signal, allows it only a few seconds.
    """
    taken: list[int] = []

    def stop(number: int, _: object) -> None:
        taken.append(number)
        if number != signal.SIGINT:
            atexit.register(_end_as, number)
        if taken != [signal.SIGINT]:
            signal.signal(signal.SIGALRM, lambda *_: _end_as(number))
            signal.alarm(signal.alarm(0) or _GRACE_SECONDS)
        if len(taken) == 1:  # `timeout` and shells send twice, which must not cut the cleanup short
            _interrupt()

    before = {
        number: signal.signal(number, stop)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
        and threading.current_thread() is threading.main_thread()
    }
    try:
        yield
    except BaseException as error:
        if not taken or isinstance(error, click.Abort):
            raise
        with suppress(OSError):
            click.echo(err=True)  # it ends the line with the terminal's ^C
        raise click.Abort from None  # any error is an effect, such as a terminal that is gone
    finally:
        if not taken:
            for number, handler in before.items():
                signal.signal(number, handler)


def run_async(work: Coroutine[Any, Any, Result]) -> Result:
    """Like `asyncio.run`. A signal cancels `work`, which stops its own tasks in order."""
    import asyncio  # slow to load, and --help needs none

    with asyncio.Runner() as runner:
        _running.append(task := runner.get_loop().create_task(work))
        try:
            return runner.get_loop().run_until_complete(task)
        finally:
            _running.remove(task)


def _interrupt() -> None:
    if not (_running and _running[-1].cancel()):
        raise KeyboardInterrupt
    _running[-1].get_loop().call_soon_threadsafe(lambda: None)  # this wakes the loop


def _end_as(number: int) -> NoReturn:
    """A supervisor expects the process to die of the signal that it sent."""
    if number != signal.SIGINT:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container survives its own signal
