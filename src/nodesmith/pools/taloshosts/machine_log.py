"""What only machined's log tells: why a pull hangs, and whether an install ever began."""

import asyncio
import re

from nodesmith.api.reasons import Fault
from nodesmith.formats.digest import short_digest
from nodesmith.talosapi.faults import pull_fault
from nodesmith.talosapi.machine import TalosMachine

_RECENT, _ALL = 200, 20_000  # lines; Talos keeps 1 MiB


async def log_mark(machine: TalosMachine) -> str | None:
    """Identifies the last line, so that later ones can be told without the machine's clock."""
    return next(map(short_digest, await _lines(machine, 1)), None)


async def install_never_began(machine: TalosMachine, mark: str) -> bool:
    """Is false in any doubt, such as when the log no longer reaches back to the mark."""
    since = _after(mark, await _lines(machine, _ALL))
    return since is not None and not any("starting upgrade" in line for line in since)


async def pull_or_explain(
    machine: TalosMachine, image: str, *, lifecycle: bool, cri: bool, pause: float
) -> None:
    """Ends at Talos's first failure. It would try again for 20 minutes, and tell us nothing."""
    mark = await log_mark(machine)
    failed = re.compile(rf'failed to pull image "[^"]*{re.escape(image)}": (.*)')
    pull = asyncio.create_task(machine.pull(image, lifecycle=lifecycle, cri=cri))
    try:
        while not (await asyncio.wait([pull], timeout=pause))[0]:
            lines = await _lines(machine, _RECENT)
            since = _after(mark, lines)
            found = next(filter(None, map(failed.search, lines if since is None else since)), None)
            if found and not pull.done():
                raise pull_fault(image, found[1])
        await pull
    finally:
        pull.cancel()
        await asyncio.gather(pull, return_exceptions=True)


async def _lines(machine: TalosMachine, count: int) -> list[str]:
    try:
        return await machine.log(count)
    except Fault:  # the work goes on without this help
        return []


def _after(mark: str | None, lines: list[str]) -> list[str] | None:
    marked = (number for number, line in enumerate(lines) if short_digest(line) == mark)
    return next((lines[number + 1 :] for number in marked), None)
