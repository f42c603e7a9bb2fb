"""The main job runs outside the checkout, from what users install, on each supported Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nodesmith import __version__
from tests.lab.parts import missing, program

ROOT = Path(__file__).parents[1]
# What depends most on the versions of Python and of libraries: TLS verdicts, hashes and schemas.
SENSITIVE = [
    *(f"tests/trust/test_{name}.py" for name in ("certificates", "clients", "endpoint", "verdict")),
    "tests/formats",
    "tests/config/test_layers.py",
    "tests/store/test_contract.py",
    "tests/api/test_crds.py",
    "tests/images/importer/test_compression.py",
]
TEST_TOOLS = ["pytest", "pytest-asyncio", "pytest-timeout", "hypothesis", "py-rattler"]


def run(*command, cwd=None):
    # With PYTHONPATH, the checkout could stand in for what was installed.
    unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode and "Failed to fetch" in done.stderr:
        missing("the package index cannot be reached")
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", *arguments)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    uv("build", "--wheel", "--out-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def environment(directory, python, *requirements):
    uv("venv", "--python", program(python), directory / "venv")
    uv("pip", "install", "--python", directory / "venv", *requirements)
    return directory / "venv/bin"


@pytest.mark.parametrize(("python", "source"), [("python3.11", "git"), ("python3.13", "wheel")])
def test_the_quickstart_runs_from_a_fresh_install(python, source, wheel, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    requirement = wheel if source == "wheel" else f"nodesmith @ git+{ROOT.as_uri()}"
    programs = environment(
        tmp_path, python, "--constraint", ROOT / "requirements.lock", requirement
    )
    ignored = shutil.ignore_patterns("nodes")
    shutil.copytree(ROOT / "examples/quickstart", tmp_path / "site", ignore=ignored)
    assert run(programs / "nodesmith", "apply", "-f", "site", cwd=tmp_path).endswith("\n9 ready\n")
    assert f"image: nodesmith:{__version__}" in run(
        programs / "nodesmith", "manifests", cwd=tmp_path
    )


def test_python_3_13_with_the_lowest_dependencies_passes_the_sensitive_tests(wheel, tmp_path):
    lowest = ["--resolution", "lowest-direct", "--requirement", ROOT / "pyproject.toml"]
    programs = environment(tmp_path, "python3.13", *lowest)
    uv("pip", "install", "--python", programs / "python", wheel, *TEST_TOOLS)
    options = ["-q", "-x", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"]
    assert " passed" in run(programs / "pytest", *options, *SENSITIVE, cwd=ROOT)
