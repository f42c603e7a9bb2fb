"""Real programs for the tests, fetched from conda-forge or Debian on first use, then cached."""

import asyncio
import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NoReturn

import pytest

KUBERNETES_VERSION = "1.34.3"
# Over Debian 12's etcd 3.4 the API server answers no list from its cache, as before 1.31.
ETCD_SUITE, OLD_ETCD_SUITE = "trixie", "bookworm"

_CONDA = {
    f"kubernetes-server={KUBERNETES_VERSION}": [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubeadm",
        "kubelet",
    ],
    f"kubernetes-client={KUBERNETES_VERSION}": ["kubectl"],
    "go-nocgo=1.26.3": ["go"],
    "actionlint=1.7.12": ["actionlint"],
    "age=1.3.1": ["age-keygen"],
    "go-sops=3.13.1": ["sops"],
    "kustomize=5.8.1": ["kustomize"],
    "liblzma=5.8.3": ["liblzma.so.5"],
    "oras=1.2.3": ["oras"],
    "skopeo=1.22.0": ["skopeo"],
    "talosctl=1.12.6": ["talosctl"],
    "kubernetes-helm=4.2.0": ["helm"],
    "python=3.11": ["python3.11"],
    "python=3.13": ["python3.13"],
}
_DEBIAN = {
    "busybox-static": ["busybox"],
    "ca-certificates": ["update-ca-certificates"],
    "containerd": ["containerd", "containerd-shim-runc-v2", "ctr"],
    "conmon": ["conmon"],
    "containernetworking-plugins": ["ptp"],
    "docker-registry": ["docker-registry"],
    "docker.io": ["dockerd", "docker-proxy", "docker"],
    "etcd-client": ["etcdctl"],
    "etcd-server": ["etcd"],
    "libnbd0": ["libnbd.so.0"],
    "nbdkit": ["nbdkit"],
    "p11-kit": ["trust"],
    "p11-kit-modules": ["p11-kit-trust.so"],
    "prometheus": ["prometheus", "promtool"],
    "runc": ["runc"],
}
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


def missing(reason: str) -> NoReturn:
    """Skip for want of a real part. CI must have them all, so there it is a failure."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def built_by_hand(variable: str) -> Path:
    """A program that no package ships. This is the one skip that CI allows."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a program that was built by hand")
    path = Path(os.environ[variable])
    if not path.exists():
        pytest.fail(f"{variable} names {path}, which does not exist", pytrace=False)
    return path


def cache_directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "nodesmith-lab"


def program(name: str, suite: str = "") -> Path:
    """With `suite`, such as trixie, it is from that Debian release and not this machine's."""
    package, fetch = next(
        (package, fetch)
        for packages, fetch in ((_CONDA, _fetch_conda), (_DEBIAN, _fetch_debian))
        for package, programs in packages.items()
        if name in programs
    )
    package += f"/{suite}" if suite else ""
    prefix = cache_directory() / package.replace("=", "-").replace("/", "-")
    if failure := _ensure_fetched(package, prefix, fetch):
        missing(f"{name} could not be fetched (package {package}): {failure}")
    for directory in ("bin", "lib", "usr/bin", "usr/sbin", "usr/lib/*", "usr/lib/*/pkcs11"):
        if path := next(prefix.glob(f"{directory}/{name}"), None):
            return path
    missing(f"the package {package} has no {name}")


def cached(name: str, make: Callable[[str, Path], None]) -> Path:
    """A directory of the cache, which `make(name, directory)` creates on first use."""
    prefix = cache_directory() / name
    if failure := _ensure_fetched(name, prefix, make):
        missing(f"{name} could not be made: {failure}")
    return prefix


@cache
def _ensure_fetched(package: str, prefix: Path, fetch: Callable[[str, Path], None]) -> str | None:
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
            fetch(package, prefix)
        except subprocess.CalledProcessError as error:
            return error.stderr.strip() or str(error)
        except Exception as error:
            return str(error) or type(error).__name__
        complete.touch()
    return None


def _fetch_conda(spec: str, prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    async def fetch() -> None:
        records = await solve(
            ["conda-forge"],
            [spec],
            gateway=Gateway(cache_dir=prefix.parent / "repodata"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)

    # In a thread of its own, because the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, fetch()).result()


def _fetch_debian(package: str, prefix: Path) -> None:
    """Unpacks without installing, so no service starts. Package lists are kept privately."""
    suite = package.partition("/")[2]
    lists = prefix.parent / f"apt-lists-{suite}".rstrip("-")
    (lists / "partial").mkdir(parents=True, exist_ok=True)
    prefix.mkdir()

    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=prefix, check=True, capture_output=True, text=True)

    apt = ["apt-get", f"-oDir::State::Lists={lists}", f"-oDir::Cache={lists}/partial"]
    if suite:
        indexes = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"]
        mirrors = subprocess.check_output(indexes, text=True).split()
        mirror = next(url for url in mirrors if url.endswith("/debian/"))
        sources = lists.with_name(f"{suite}.list")
        sources.write_text(f"deb [signed-by={_DEBIAN_KEYS}] {mirror} {suite} main\n")
        apt += [f"-oDir::Etc::SourceList={sources}", "-oDir::Etc::SourceParts=/nonexistent"]
    run(*apt, "update")
    run(*apt, "download", package)
    for archive in prefix.glob("*.deb"):
        run("dpkg", "--extract", archive, ".")
        archive.unlink()
