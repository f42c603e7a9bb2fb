"""Moments that pass too quickly to catch on a live backend."""

from dataclasses import replace

import pytest

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.golden import GoldenImageStatus, Origin
from nodesmith.images.drift import decide_golden, replacement_name
from nodesmith.images.entries import goldens_of
from nodesmith.images.volumes import Transfer, Volume
from tests.images.manifests import catalog, image


def golden_of(path, serving=None):
    base = catalog(image("a", f"https://images.invalid/{path}"), onChange="Replace")
    [golden] = goldens_of(ImageCatalog.parse(base))
    return golden.model_copy(update={"status": GoldenImageStatus(volume_name=serving)})


def volume_of(golden, name):
    return Volume(golden.key, golden.namespace, name, Origin.of(golden.spec), filled=True)


OLD = volume_of(golden_of("old"), "base.a")
NEW = volume_of(golden_of("new"), replacement_name(golden_of("new")))
BUSY = Transfer("1", "Rebinding")


def test_a_replacement_that_is_filled_but_not_yet_bound_does_not_serve():
    golden, rebinding = golden_of("new", serving=OLD.name), replace(NEW, transfer=BUSY)
    decision = decide_golden(golden, [rebinding, OLD])
    assert (decision.serving, decision.pending, decision.discard) == (OLD, rebinding, ())
    assert decide_golden(golden, [NEW, OLD]).serving == NEW


@pytest.mark.parametrize("old", [[], [OLD]])
@pytest.mark.parametrize("refilling", [[], [replace(NEW, filled=False, transfer=BUSY)]])
def test_a_lost_replacement_comes_back_under_its_name_and_the_old_image_does_not(old, refilling):
    decision = decide_golden(golden_of("new", serving=NEW.name), [*refilling, *old])
    assert (decision.serving, decision.target, decision.discard) == (None, NEW.name, ())


def test_a_golden_made_anew_finds_its_replacement_among_orphaned_volumes():
    assert decide_golden(golden_of("new"), [OLD, NEW]).serving == NEW
