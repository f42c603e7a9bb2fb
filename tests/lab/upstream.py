"""Upstream CRDs and recordings, which are kept beside the repository rather than in it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared" / "upstream"


def find(relative: str) -> Path | None:
    path = ROOT / relative
    return path if path.exists() else None


def require(relative: str) -> Path:
    return find(relative) or pytest.skip(f"no upstream data at ../shared/upstream/{relative}")
