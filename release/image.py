"""Builds the container image with buildah. It starts from nothing, so it needs no registry."""

import os
import shutil
from pathlib import Path

from nodesmith import __version__
from release.packages import credit_conda, unpack_conda, unpack_debian
from release.programs import run
from release.runtime import PREFIX, REPOSITORY

NEEDS = {"buildah": "buildah", "apt-get": "apt", "dpkg-deb": "dpkg"}

# The agent runs the host's programs through nsenter, which needs the two libraries before it.
_DEBIAN = ("libc6", "libpcre2-8-0", "libselinux1", "util-linux")
_FROM_DEBIAN = (
    *("lib*/ld-*", "lib/*/*.so*", "usr/lib*/ld-*", "usr/lib/*/*.so*", "usr/bin/nsenter"),
    *("usr/share/doc/*/copyright", "var/lib/dpkg/status.d/*"),
)
_FILES = {
    "etc/passwd": "root:x:0:0::/:/sbin/nologin\nnodesmith:x:65532:65532::/:/sbin/nologin\n",
    "etc/group": "root:x:0:\nnodesmith:x:65532:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}


def build_image(runtime: Path, name: str, archive: Path, work: Path) -> None:
    """Writes an archive that podman, Docker, skopeo and `ctr images import` all read."""
    context = work / "context"
    root = context / "system"
    _lay_out_system(root, work)
    shutil.copytree(runtime, context / "runtime", symlinks=True, copy_function=os.link)
    # Storage of its own, so that the build needs no overlay driver and leaves nothing behind.
    buildah = ["buildah", f"--root={work}/storage", f"--runroot={work}/run", "--storage-driver=vfs"]
    recipe = [f"--file={REPOSITORY}/deploy/Containerfile", f"--build-arg=VERSION={__version__}"]
    run(*buildah, "build", "--quiet", *recipe, f"--tag=docker-archive:{archive}:{name}", context)


def _lay_out_system(root: Path, work: Path) -> None:
    for directory in ("usr/lib", "usr/lib64", "usr/local/bin", "etc/ssl/certs", "tmp"):
        (root / directory).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for directory in ("lib", "lib64"):
        (root / directory).symlink_to(f"usr/{directory}")
    for name, text in _FILES.items():
        (root / name).write_text(text)
    (root / "usr/local/bin/nodesmith").symlink_to(PREFIX / "bin/nodesmith")
    shutil.copy("/etc/os-release", root / "etc")  # tells scanners whose packages these are

    debian = work / "debian"
    unpack_debian(_DEBIAN, debian, work / "apt")
    for path in {path for pattern in _FROM_DEBIAN for path in debian.glob(pattern)}:
        target = root / path.relative_to(debian)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target, follow_symlinks=False)

    for package, source, place in (
        ("talosctl", "bin/talosctl", "usr/local/bin/talosctl"),
        ("ca-certificates", "ssl/cacert.pem", "etc/ssl/certs/ca-certificates.crt"),
    ):
        unpack_conda(package, work / package, runs_at=Path("/usr/local"))
        shutil.copy(work / package / source, root / place)
        credit_conda(work / package, {work / package / source}, root / "usr/share/licenses")
