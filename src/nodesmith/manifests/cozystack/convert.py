"""Releases to validated manifests, with a list of all that was left behind."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError

from nodesmith.api.base import describe
from nodesmith.api.kinds import Json, Key
from nodesmith.api.reasons import Fault
from nodesmith.formats.field_paths import field_path
from nodesmith.manifests.cozystack import pools, volumes
from nodesmith.manifests.cozystack import values as cozy
from nodesmith.manifests.cozystack.values import Release
from nodesmith.manifests.kinds import KIND_NAMED, user_model
from nodesmith.manifests.problems import ManifestError, Problem
from nodesmith.manifests.validation import closest, validate

_DESCRIPTIVE = ("os", "architecture", "description")


@dataclass(frozen=True)
class Converted:
    objects: list[Json]
    not_carried: list[Problem]


def convert(releases: Sequence[Release], *, pool_suffix: str) -> Converted:
    """Makes the manifests for all releases, or raises ManifestError."""
    problems: list[Problem] = []
    parsed = [
        (release, values)
        for release in releases
        if (
            values := validate(cozy.CHARTS[release.chart], release.values, release.origin, problems)
        )
    ]
    pool_names = Counter(
        (r.namespace, _pool_name(r, v)) for r, v in parsed if isinstance(v, cozy.Nodes)
    )
    objects: dict[Key, Json] = {}
    not_carried: list[Problem] = []
    for release, values in parsed:
        try:
            for obj in map(_checked, _manifests(release, values, pool_names, pool_suffix)):
                if objects.setdefault(Key.of(obj), obj) is not obj:
                    raise ValueError(f"gives {Key.of(obj)} a second time; import each on its own")
        except (ValueError, Fault) as error:
            problems.append(release.origin.problem((), str(error)))
        not_carried += _left_behind(release, values)
    if problems:
        raise ManifestError(problems)
    order = list(KIND_NAMED)
    return Converted(sorted(objects.values(), key=lambda o: order.index(o["kind"])), not_carried)


def _pool_name(release: Release, values: cozy.Nodes) -> str:
    return release.name.removeprefix(f"{values.cluster}-")


def _manifests(
    release: Release,
    values: cozy.CozystackValues,
    pool_names: Counter[tuple[str, str]],
    suffix: str,
) -> list[Json]:
    if isinstance(values, cozy.DefaultImages):
        return volumes.default_images(release, values)
    if isinstance(values, cozy.WorkerImages):
        return volumes.worker_images(release, values)
    if isinstance(values, cozy.DiskValues):
        return volumes.disk(release, values)
    assert isinstance(values, cozy.Nodes)
    name = _pool_name(release, values)
    # Two clusters of one tenant may each have an `md0`.
    unique = name if pool_names[release.namespace, name] == 1 else f"{values.cluster}-{name}"
    return pools.pool(release, values, unique + suffix)


def _checked(obj: Json) -> Json:
    try:
        user_model(obj["kind"]).model_validate(obj, by_name=False)
    except ValidationError as error:
        raise ValueError(f"would give an invalid {Key.of(obj)}: {describe(error)}") from None
    return obj


def _left_behind(release: Release, values: cozy.CozystackValues) -> Iterator[Problem]:
    for field, why in release.losses.items():
        yield replace(release.origin.problem(field.split("."), why), field=field)
    known = [info.alias or name for name, info in type(values).model_fields.items()]
    for path in cozy.leftovers(values):
        if field_path(path) in release.losses:
            continue
        if path[-1] in _DESCRIPTIVE:
            why = "only describes the image, and stays on its DataVolume"
        elif len(path) == 1 and (meant := closest(str(path[0]), known)):
            why = f"has no counterpart; did you mean {meant}?"
        else:
            why = "has no counterpart"
        yield release.origin.problem(path, why)
