"""Real programs for the tests, fetched from conda-forge on first use and then cached."""

import asyncio
import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NoReturn

import pytest

KUBERNETES_VERSION = "1.34.3"

_PROGRAMS_BY_PACKAGE = {
    f"kubernetes-server={KUBERNETES_VERSION}": [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubeadm",
        "kubelet",
    ],
    f"kubernetes-client={KUBERNETES_VERSION}": ["kubectl"],
    "etcd=3.4.16": ["etcd"],
    "talosctl=1.12.6": ["talosctl"],
    "kubernetes-helm=4.2.0": ["helm"],
    "prometheus=2.34.0": ["promtool"],
}
_PACKAGES = {name: spec for spec, names in _PROGRAMS_BY_PACKAGE.items() for name in names}


def missing(reason: str) -> NoReturn:
    """Skip for want of a real part. CI must have them all, so there it is a failure."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def cache_directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "nodesmith-lab"


def program(name: str) -> Path:
    spec = _PACKAGES[name]
    prefix = cache_directory() / spec.replace("=", "-")
    if failure := _ensure_installed(spec, prefix):
        missing(f"{name} could not be fetched from conda-forge ({spec}): {failure}")
    return prefix / "bin" / name


@cache
def _ensure_installed(spec: str, prefix: Path) -> str | None:
    """Returns why it failed, so that an offline run tries each package only once."""
    complete = prefix / ".complete"
    if complete.exists():
        return None
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return None
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            # In a thread of its own, because the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(spec, prefix)).result()
        except Exception as error:
            return str(error) or type(error).__name__
        complete.touch()
    return None


async def _install(spec: str, prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    records = await solve(
        ["conda-forge"],
        [spec],
        gateway=Gateway(cache_dir=prefix.parent / "repodata"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(
        records, target_prefix=prefix, cache_dir=prefix.parent / "packages", show_progress=False
    )
