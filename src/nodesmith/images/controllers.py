"""The image controllers, over files or over CDI."""

from pathlib import Path
from typing import Any

from nodesmith.images.backend import Backend
from nodesmith.images.catalog import CatalogController
from nodesmith.images.disk import DiskController
from nodesmith.images.files.disks import FileDisks
from nodesmith.images.files.goldens import FileGoldens
from nodesmith.images.golden import GoldenController
from nodesmith.runtime.controller import Controller


def local_backend(state: Path) -> Backend:
    goldens = FileGoldens(state)
    return Backend(goldens, FileDisks(state, goldens.look_again))


def cluster_backend() -> Backend:
    from nodesmith.images.cdi.disks import CdiDisks
    from nodesmith.images.cdi.goldens import CdiGoldens

    return Backend(CdiGoldens(), CdiDisks())


def controllers(backend: Backend) -> list[Controller[Any]]:
    return [CatalogController(), GoldenController(backend.goldens), DiskController(backend.disks)]
