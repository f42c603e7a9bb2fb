"""Races that random sequences meet once in thousands, played step by step."""

import pytest

from nodesmith.images.cdi.goldens import CdiGoldens
from tests.simulation.images import ClusterImages
from tests.simulation.sequences import play
from tests.simulation.world import Broken


class LateWatch(ClusterImages):
    """An import finishes unseen, is discarded for another, and is then wanted again."""

    async def play(self):
        await self._pause(6)
        self.cdi.hold("x1.raw")
        self.cdi.hold("x2.raw")
        await self._list(1)
        late = self._delay("DataVolume")
        self._delay("PersistentVolumeClaim")
        self.cdi.heal("x1.raw")
        await self._pause(3)
        news_of_the_finish = list(late)
        await self._list(2)
        await self._list(1)
        for tell, old, new in news_of_the_finish:
            self.tally[new["status"]["phase"]] += 1
            tell(old, new)
        await self._pause(3)

    async def _list(self, version):
        self.edit(self._catalog({"x": version}, onChange="Replace"))
        await self._pause(3)

    def _delay(self, kind):
        delayed = self.server.listeners[kind] = _DelayedListeners(self.server.listeners[kind])
        return delayed.events


class LatePrune(LateWatch):
    """A replaced volume is pruned unseen, and is then wanted again."""

    async def play(self):
        await self._pause(6)
        await self._list(1)
        await self._pause(6)
        self._delay("DataVolume")
        self._delay("PersistentVolumeClaim")
        self.tally["pruned"] = "replaced by" in await self.prune()
        await self._list(0)


class _DelayedListeners(list):
    def __init__(self, listeners):
        super().__init__(listeners)
        self.events = []

    def __iter__(self):
        for tell in super().__iter__():
            yield lambda old, new, tell=tell: self.events.append((tell, old, new))


def test_a_golden_is_not_ready_on_late_news_of_a_volume_that_it_deleted():
    assert play(0, LateWatch).tally["Succeeded"]


def test_a_golden_does_not_serve_a_pruned_volume_from_the_cache(monkeypatch):
    async def agreeing(*_):
        pass

    assert play(0, LatePrune).tally["pruned"]
    monkeypatch.setattr(CdiGoldens, "confirm", agreeing)
    with pytest.raises(Broken, match="never Ready while reality differs"):
        play(0, LatePrune)
