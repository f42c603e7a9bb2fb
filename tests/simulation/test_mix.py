"""The long run: it has every scene, and can be stopped and taken up again."""

import json
import subprocess
import sys

import pytest

from nodesmith.agent import evidence
from nodesmith.config.linux import render
from tests.simulation import world
from tests.simulation.distrust import Distrust
from tests.simulation.losses import LOSSES
from tests.simulation.mix import WEIGHTS, scene_in_mix
from tests.simulation.sequences import SCENES, play
from tests.simulation.steered import STEERED
from tests.simulation.talos_hosts import TalosHosts
from tests.simulation.test_sequences import SEQUENCES


def test_a_thousand_seeds_draw_every_scene():
    every = {*SCENES, *LOSSES, *STEERED, Distrust, TalosHosts}
    assert set(map(scene_in_mix, range(1000))) == set(WEIGHTS) == every


def test_a_run_goes_on_where_its_file_ends(tmp_path):
    path = tmp_path / "progress.json"
    path.write_text(json.dumps({"played": {"Earlier": 2}}))
    options = ["--mix", "--first", "10", "--count", "3", "--progress", path]
    shown = subprocess.check_output([sys.executable, "-m", "tests.simulation", *options], text=True)
    assert json.loads(path.read_text())["played"] == {"Earlier": 2, scene_in_mix(12).__name__: 1}
    assert "0 of 3 sequences broke a promise" in shown


@pytest.mark.timeout(300 + SEQUENCES)
def test_no_distrust_breaks_a_promise():
    for seed in range(SEQUENCES // 15):
        assert play(seed, Distrust).tally["passes"]


def test_a_distrust_that_is_neither_made_nor_checked_breaks_a_promise(monkeypatch):
    monkeypatch.setattr(render, "render_distrust", lambda *_: None)
    monkeypatch.setattr(evidence, "_still_trusted", lambda *_: None)
    with pytest.raises(world.Broken, match="still trusts the Leaked Root"):
        for seed in range(20):
            play(seed, Distrust)
