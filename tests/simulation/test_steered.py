"""Rollouts keep to their budget, canaries, windows and stages, and a planted bug does not."""

import math
from dataclasses import replace

import pytest

from nodesmith.api.conditions import health
from nodesmith.pools import holds, rollout_pass
from nodesmith.pools.clusterapi import deployment
from nodesmith.pools.inplace.pool_hosts import PoolHosts
from nodesmith.pools.policy import requests
from nodesmith.pools.rollout import stages
from nodesmith.pools.rollout_pass import RolloutPass
from nodesmith.runtime.controller import Pass
from tests.simulation import world
from tests.simulation.order import Settings
from tests.simulation.sequences import play
from tests.simulation.steered import STEERED, SteeredClusterHosts, SteeredLocalHosts, SteeredTalos
from tests.simulation.test_sequences import SEQUENCES, answering


@pytest.mark.timeout(300 + SEQUENCES)
@pytest.mark.parametrize("scene", STEERED)
def test_no_steered_rollout_breaks_a_promise(scene):
    for seed in range(SEQUENCES // 10):
        assert play(seed, scene).tally["changes begun"]


RARE = {
    "a pool rolls out within one pass, and soaks from then": (4005032, SteeredLocalHosts),
    "a host gets its first revision unseen, and its second waits": (1047736, SteeredLocalHosts),
    "a removed override uncovers the layer that another pool is taking": (
        1028143,
        SteeredClusterHosts,
    ),
    "one pool takes a layer while another, which has it, takes a golden": (8512092, SteeredTalos),
    "a template is deleted while a pinned pool waits for its window": (15506792, SteeredTalos),
    "nine requests in a row fail, and put off a pool's turn": (17001761, SteeredLocalHosts),
    "nine requests in a row fail, and put off a pool's status": (18007783, SteeredClusterHosts),
    "canaries run a first revision before any status names it": (9003810, SteeredClusterHosts),
    "a golden is replaced during a pass, and has not soaked": (1014137, SteeredTalos),
    "a canary becomes healthy during a pass, and its soak starts then": (
        1019335,
        SteeredLocalHosts,
    ),
}


@pytest.mark.parametrize("race", RARE)
def test_a_rare_race_breaks_no_promise(race):
    assert play(*RARE[race]).tally["changes begun"]


class UnseenRelapse(SteeredClusterHosts):
    """The canary's Node is NotReady for a while, and no operator runs meanwhile."""

    def draw_settings(self):
        return Settings(("workers",), soak=300)

    async def play(self):
        await self._until(world.CONVERGES, self._first_rollout, 400)
        self.edit_layer()
        await self._pause(100)
        self.processes[0].kill(0, 20)
        for ready in (False, True):
            await self._pause(5)
            self._set_ready("a", ready)
        await self._pause(295)
        self.before_the_end = self.differences(self.get("NodePool", "workers"), at_rest=True)
        await self._converge()


def test_a_soak_starts_again_after_a_nodes_relapse_that_no_operator_saw():
    assert "holds 'motd-0'" in play(0, UnseenRelapse).before_the_end


class PinnedOutsideItsWindow(SteeredTalos):
    """A healthy pool is pinned to its first revision just after its window has closed."""

    def draw_settings(self):
        return Settings(("md0",), open_minute=0)

    async def play(self):
        await self._until(world.CONVERGES, self._first_rollout, 400)
        self.edit_layer()
        await self._pause(245 - self.loop.time())
        first = self.get("NodePool", "md0")["status"]["history"][-1]
        self.pinned = self.pool("md0", **self._rollout, pin=first["revision"])
        self.apply(self.pinned)
        await self._pause(5)
        assert health(self.get("NodePool", "md0")).reason == "WaitingForWindow"
        self.happen()
        await self._pause(30)
        self.reason = health(self.get("NodePool", "md0")).reason
        await self._converge()

    def resize(self, replicas):
        self.pinned["spec"]["talos"]["replicas"] = replicas
        self.apply(self.pinned)

    def grow(self):
        self.resize(3)

    def grow_slowly(self):
        self.capi.stage = "provisioned"
        self.resize(2)

    def lose_template(self):
        spec = self.get("MachineDeployment", "demo-md0")["spec"]["template"]["spec"]
        self._by_hand = True
        self.delete("KubevirtMachineTemplate", spec["infrastructureRef"]["name"])
        self._by_hand = False


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        ("grow", "WaitingForWindow"),
        ("grow_slowly", "WaitingForWindow"),
        ("lose_template", "WaitingForWindow"),
        ("lose_node", "Pinned"),
    ],
)
def test_only_a_talos_pool_with_a_machine_down_goes_back_outside_its_window(event, reason):
    class Scene(PinnedOutsideItsWindow):
        happen = getattr(PinnedOutsideItsWindow, event)

    assert play(0, Scene).reason == reason


def counting_down(self, state, real=RolloutPass.report):
    outcome = real(self, state)
    if not (outcome and outcome.status.waiting_until):
        return outcome
    self._run.again_in(5)
    return replace(outcome, message=f"{outcome.message}, as of {self._run.now}")


def waking_only_soon(self, seconds, real=Pass.again_in):
    real(self, seconds if seconds < 10 else math.inf)


def with_no_budget(pool, real=deployment._strategy):
    return real(pool) | {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": "100%"}}


ALWAYS_OPEN = (holds, "next_open", lambda now, *_: now)
NO_STAGE_SOAK = (requests, "to_seconds", lambda _: 0)
NO_SOAK = (rollout_pass, "to_seconds", lambda text: 45 * (text == "45s"))
COUNTDOWN = (RolloutPass, "report", counting_down)
NO_ALARM = (Pass, "again_in", waking_only_soon)
NO_TURNS = (stages, "_no_room", lambda *_: None)

# Each has the first seed that shows it, so that few sequences are played.
BUGS = {
    "hosts ignore the budget": (
        (SteeredClusterHosts, 0, world.BUDGET_HOLDS),
        (PoolHosts, "budget", answering(3)),
    ),
    "Cluster API is given no budget": (
        (SteeredTalos, 0, world.BUDGET_HOLDS),
        (deployment, "_strategy", with_no_budget),
    ),
    "pools take no turns": ((SteeredTalos, 5, world.BUDGET_HOLDS), NO_TURNS),
    "hosts drain at any time": ((SteeredClusterHosts, 0, world.KEEPS_TO_WINDOWS), ALWAYS_OPEN),
    "machines are replaced at any time": ((SteeredTalos, 2, world.KEEPS_TO_WINDOWS), ALWAYS_OPEN),
    "hosts' stage does not soak": ((SteeredLocalHosts, 1, world.STAGES_KEEP_ORDER), NO_STAGE_SOAK),
    "machines' stage does not soak": ((SteeredTalos, 6, world.STAGES_KEEP_ORDER), NO_STAGE_SOAK),
    "canaries do not soak": ((SteeredLocalHosts, 0, world.CANARIES_GO_FIRST), NO_SOAK),
    "machines do not soak": ((SteeredTalos, 0, world.CANARIES_GO_FIRST), NO_SOAK),
    "a host pool counts down": ((SteeredLocalHosts, 0, world.WAITING_IS_FREE), COUNTDOWN),
    "a Talos pool counts down": ((SteeredTalos, 0, world.WAITING_IS_FREE), COUNTDOWN),
    "a host pool sleeps through a wait's end": ((SteeredLocalHosts, 0, world.CONVERGES), NO_ALARM),
    "a Talos pool sleeps through a wait's end": ((SteeredTalos, 0, world.CONVERGES), NO_ALARM),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_in_a_rollout_breaks_its_promise(bug, monkeypatch):
    (scene, first, promise), planted = BUGS[bug]
    monkeypatch.setattr(*planted)

    with pytest.raises(world.Broken) as caught:
        for seed in range(first, first + 40):
            play(seed, scene)

    assert caught.value.promise == promise
