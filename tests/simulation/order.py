"""Checks who gets a change and when, from what the machines are given and how they fare.

It calls nothing of the rollout's, and reads no soak, stage or history from a pool's status.
A machine is a Host, or all of a MachineDeployment. Its content is the set of (path, value) that it
has from the layers that every pool shares.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

from nodesmith.api.conditions import health
from nodesmith.api.kinds import Key
from nodesmith.formats.duration import parse_time
from tests.simulation import world as promises

# Seconds in which a running operator learns of a change, through lag and failed requests.
_TO_LEARN = 8
_ONE_PASS = 3
_LONGEST_BACKOFF = 36
_WAITS = ("Soaking", "WaitingForWindow", "WaitingForStage")


@dataclass(frozen=True)
class Settings:
    """What the user asked of every pool. Times are in seconds."""

    pools: tuple[str, ...]  # in the order of their stages
    budget: int = 1
    canary: int | str | None = None
    soak: int = 0
    open_minute: int | None = None  # a window is open in one minute of three
    stage_soak: int | None = None  # None: the pools are in no order
    in_turns: bool = False  # they share a stage, with maxConcurrent: 1
    on_failure: str = "Halt"


@dataclass
class _Machine:
    content: frozenset | None = None
    taking: frozenset = frozenset()  # the values that it was given since it was last healthy
    healthy_since: float = math.inf  # a relapse that the operator could have missed is none
    sick_since: float | None = None
    recovered: float = 0.0


@dataclass
class _Pool:
    machines: dict[str, _Machine] = field(default_factory=lambda: defaultdict(_Machine))
    proved: set[frozenset] = field(default_factory=set)  # canaries soaked it, or the user pinned it
    soaked: set[tuple] = field(default_factory=set)  # values that the whole stage has soaked
    had: set[tuple] = field(default_factory=set)  # values that some machine was given
    established: bool = False  # it has been Ready
    interrupted: bool = False  # it has been paused or pinned, and so may have lost its turn


class OrderChecks:
    def __init__(self, world, settings):
        self._world, self._settings, self._now = world, settings, world.loop.time
        self.pools = {name: _Pool() for name in settings.pools}
        self._last_cause = 0.0
        world.server.listeners[None].append(self._on_write)

    def observe(self, pool, name, *, healthy):
        """Takes in whether a machine is healthy on what it was last given."""
        self._credit(pool)
        machine, now = self.pools[pool].machines[name], self._now()
        if not healthy:
            machine.sick_since = now if machine.sick_since is None else machine.sick_since
            return
        if machine.healthy_since == math.inf or self._healthy_until(machine) < now:
            machine.healthy_since = now
        if machine.sick_since is not None:
            machine.recovered = now
        machine.sick_since, machine.taking = None, frozenset()

    def given(self, pool, name, content, *, disruptive, apart=()):
        """Judges the start of a change. Those in `apart` are on their way to some other one."""
        for each in self.pools:
            self._credit(each)
        state = self.pools[pool]
        machine, what = state.machines[name], f"{name} was given {sorted(content, key=str)}"
        self._world.tally["changes begun"] += 1
        if disruptive and not self._may_disrupt(state, machine, content):
            self._world.fail(promises.KEEPS_TO_WINDOWS, what)
        if (new := content - state.had) and state.established:
            self._check_stage(pool, new, what)
        on_it = {n for n, one in state.machines.items() if one.content == content} - {*apart}
        canaries = self._canaries(state)
        if canaries and content not in state.proved and len(on_it | {name}) > canaries:
            self._world.fail(promises.CANARIES_GO_FIRST, f"{what}, beside {sorted(on_it)}")
        state.had |= content
        before, taking = machine.content, machine.taking
        self.holds(pool, name, content)
        if before is not None:  # joining takes no turn
            machine.taking = taking | (content - before)

    def holds(self, pool, name, content):
        """Notes what a machine is headed for, as when it stays with what it has."""
        machine = self.pools[pool].machines[name]
        if machine.content != content:
            self._credit(pool)
            machine.content, machine.healthy_since, machine.taking = content, math.inf, frozenset()

    def _may_disrupt(self, state, machine, content):
        """A machine that is down already may go back to what is known at any time."""
        down = machine.sick_since is not None or self._now() <= self._learnt_by(machine.recovered)
        if down and content in state.proved:
            return True
        minutes = {(self._now() - ago) // 60 % 3 for ago in (0, _ONE_PASS)}
        return self._settings.open_minute in (None, *minutes)

    def _check_stage(self, pool, new, what):
        first, settings = self.pools[self._settings.pools[0]], self._settings
        later = settings.stage_soak is not None and first is not self.pools[pool]
        if later and not new <= first.soaked:
            self._world.fail(promises.STAGES_KEEP_ORDER, what)
        for name, other in self.pools.items() if settings.in_turns else ():
            busy = any(new & one.taking and new <= one.content for one in other.machines.values())
            if busy and name != pool and other.established and not other.interrupted:
                self._world.fail(promises.BUDGET_HOLDS, f"{what}, while {name} has the turn")

    def _canaries(self, state):
        canary = self._settings.canary or bool(self._settings.soak)
        return (len(state.machines) + 1) // 2 if canary == "50%" else int(canary)

    def _credit(self, pool):
        """Notes what has been healthy for long enough by now."""
        state, settings = self.pools[pool], self._settings
        machines = [one for one in state.machines.values() if one.content]
        canaries = min(self._canaries(state), len(state.machines))
        for group in combinations(machines, canaries or 1):
            if self._have_lasted(group, settings.soak):
                state.proved.add(group[0].content)
        if self._have_lasted(machines, settings.stage_soak or 0):
            state.soaked |= machines[0].content

    def _have_lasted(self, machines, seconds):
        if len({one.content for one in machines}) != 1:
            return False
        since = max(one.healthy_since for one in machines)
        return min(map(self._healthy_until, machines)) - since >= seconds

    def _healthy_until(self, machine):
        sick = machine.sick_since
        return self._now() if sick is None else min(self._now(), self._learnt_by(sick))

    def _learnt_by(self, moment):
        operator = self._world.processes[0]
        return max(moment, operator.started) + _TO_LEARN if operator.up else math.inf

    def _on_write(self, old, new):
        kind, name = (new or old)["kind"], (new or old)["metadata"]["name"]
        if kind == "NodePool" and self._world.claims_ready(new):
            self._check_ready(name)
        if kind == "Lease":
            return
        if not self._goes_on_waiting(old, new):
            self._last_cause = self._now()
        elif self._now() > self._learnt_by(self._last_cause) + _TO_LEARN:
            self._world.fail(promises.WAITING_IS_FREE, f"{Key.of(new)}: {health(new).message}")

    def _check_ready(self, pool):
        self._credit(pool)
        state = self.pools[pool]
        contents = {one.content for one in state.machines.values()} - {None}
        state.established |= bool(contents)
        if self._settings.soak and not contents <= state.proved:
            self._world.fail(promises.CANARIES_GO_FIRST, f"{pool} is Ready")

    def _goes_on_waiting(self, old, new):
        """Whether a write leaves an object in the same wait, whose end has not come."""
        if not (old and new and new["kind"] in ("NodePool", "RolloutPolicy")):
            return False
        if old.get("status", {}).get("revision") != new.get("status", {}).get("revision"):
            return False  # it waits with another change now
        if self._now() <= self._world.request_failed_at + _LONGEST_BACKOFF + _ONE_PASS:
            return False  # this may be the write that the failure put off
        until = old.get("status", {}).get("waitingUntil")
        over = until and parse_time(until) <= self._world.loop.wall_time()
        return not over and health(old).reason == health(new).reason in _WAITS
