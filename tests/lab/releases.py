"""Earlier releases, taken from the repository's history."""

import compileall
import subprocess
from pathlib import Path

FIRST_RELEASE = "975b962"  # 0.1.0

_REPOSITORY = Path(__file__).resolve().parents[2]


class NotInHistory(Exception):
    pass


def unpack_release(commit: str, directory: Path) -> None:
    """Writes its src/, docs/, examples/ and README.md."""
    git = ["git", "-C", _REPOSITORY, "archive", commit, "src", "docs", "examples", "README.md"]
    archive = subprocess.run(git, capture_output=True)
    if archive.returncode:
        raise NotInHistory(f"this checkout lacks {commit}: {archive.stderr.decode().strip()}")
    directory.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    compileall.compile_dir(directory / "src", quiet=1)  # nodes cannot write bytecode there
