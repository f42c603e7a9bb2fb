"""Finds Cozystack's releases in files or on a cluster."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from nodesmith.api.cdi import DATA_VOLUME
from nodesmith.api.clusterapi import (
    MACHINE_DEPLOYMENT,
    MACHINE_HEALTH_CHECK,
)
from nodesmith.api.kinds import CLAIM, HELM_RELEASE, KUBEVIRT_MACHINE_TEMPLATE, Json, Kind
from nodesmith.formats.yaml import MAX_SIZE
from nodesmith.manifests.cozystack import values as cozy
from nodesmith.manifests.cozystack.objects import releases_in
from nodesmith.manifests.cozystack.values import Release
from nodesmith.manifests.files import SourceFile, objects_in, read_documents, read_files
from nodesmith.manifests.problems import ManifestError, ObjectLocation, Problem

_LIVE_KINDS = (
    HELM_RELEASE,
    DATA_VOLUME,
    CLAIM,
    MACHINE_DEPLOYMENT,
    MACHINE_HEALTH_CHECK,
    KUBEVIRT_MACHINE_TEMPLATE,
)
_HELM_HEADING = re.compile(rb"^(USER-SUPPLIED|COMPUTED) VALUES:", re.MULTILINE)
_Lister = Callable[[Kind, str | None], Awaitable[list[Json]]]


async def releases_on_cluster(visible: _Lister, namespace: str | None) -> list[Release]:
    """Finds the releases of a namespace, or of all, and the catalogs that they clone from."""
    objects = [obj for kind in _LIVE_KINDS for obj in await visible(kind, namespace)]
    objects += await visible(DATA_VOLUME, cozy.PUBLIC_NAMESPACE)
    return releases_in(objects, "")


def releases_in_files(
    paths: Iterable[str], namespace: str, *, chart: str | None, name: str | None
) -> list[Release]:
    """Finds releases, or raises ManifestError. A values file needs `chart` and `name`."""
    problems: list[Problem] = []
    releases: list[Release] = []
    objects: list[Json] = []
    for file in read_files(paths, problems):
        for document in read_documents(_without_heading(file), problems):
            for value, origin in objects_in(document.value, ObjectLocation(document)):
                if isinstance(value, dict) and isinstance(value.get("kind"), str):
                    objects.append(value)
                    continue
                try:
                    releases.append(_from_values(value, origin, namespace, chart, name))
                except ValueError as error:
                    problems.append(origin.problem((), str(error)))
    if problems:
        raise ManifestError(problems)
    return releases + releases_in(objects, namespace)


def _without_heading(file: SourceFile) -> SourceFile:
    """`helm get values` prints a heading, and `null` for a release that sets no value."""
    if len(file.data) > MAX_SIZE:
        return file  # the YAML reader refuses it
    text = _HELM_HEADING.sub(b"", file.as_utf8)
    return replace(file, data=b"{}" if text.strip() == b"null" else text)


def _from_values(
    values: Any, origin: ObjectLocation, namespace: str, chart: str | None, name: str | None
) -> Release:
    if not isinstance(values, dict):
        raise ValueError("expected a chart's values, or an object with a kind")
    chart = chart or _chart_of(values)
    if chart in (cozy.DEFAULT_IMAGES, cozy.WORKER_IMAGES):
        return Release(chart, cozy.PUBLIC_NAMESPACE, "", values, origin)
    if name is None:
        raise ValueError(
            f"the values of {chart} do not say what the release is called; give --name"
        )
    return Release(chart, namespace, name.removeprefix(f"{chart}-"), values, origin)


def _chart_of(values: Json) -> str:
    images = values["images"] if isinstance(values.get("images"), list) else []
    entry_fields = {field for image in images if isinstance(image, dict) for field in image}
    if "nodeGroups" in values:
        raise ValueError("holds the values of a whole cluster; read its pools with --cluster")
    if "cluster" in values:
        return cozy.NODES
    if "schematicID" in entry_fields or "imageFactoryURL" in values:
        return cozy.WORKER_IMAGES
    if entry_fields:
        return cozy.DEFAULT_IMAGES
    if values.keys() & {"source", "optical"}:
        return cozy.DISK
    raise ValueError(f"could be the values of any chart; give --chart ({', '.join(cozy.CHARTS)})")
