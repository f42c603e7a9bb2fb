"""Upstream CRDs and recordings, which are kept beside the repository rather than in it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared" / "upstream"


def find(relative: str) -> Path | None:
    path = ROOT / relative
    return path if path.exists() else None


def require(relative: str) -> Path:
    return find(relative) or pytest.skip(f"no upstream data at ../shared/upstream/{relative}")


def minimal_crd(api_version, kind, scope="Namespaced"):
    """Stands in for an upstream CRD, and takes any fields."""
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
        },
    }
