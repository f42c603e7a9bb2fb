"""The previous release as a program that really runs, taken from the repository's history."""

import json
import os
from contextlib import ExitStack, contextmanager

import pytest

from tests.harness import nodesmith
from tests.lab import clusterapi
from tests.lab.agents import SETTINGS, AgentLab
from tests.lab.cdi import install_cdi
from tests.lab.cluster import CONTROLLERS
from tests.lab.nodes.joined import SandboxCluster
from tests.lab.nodes.sandbox import Sandbox
from tests.lab.operator import SHORT_LEASE, SOURCE, Operator
from tests.lab.releases import FIRST_RELEASE, NotInHistory, unpack_release


@pytest.fixture(scope="session")
def previous(tmp_path_factory):
    """A directory with that release's src/, docs/, examples/ and README.md."""
    directory = tmp_path_factory.mktemp("previous")
    try:
        unpack_release(FIRST_RELEASE, directory)
    except NotInHistory as lack:
        pytest.skip(str(lack))
    assert run(directory / "src", "--version").stdout == "nodesmith 0.1.0\n"
    return directory


def environment(source):
    return os.environ | {"PYTHONPATH": str(source)}


def run(source, *arguments, **options):
    return nodesmith(*arguments, env=environment(source), **options)


def install(cluster, source):
    values = cluster.directory / "values.json"
    values.write_text(json.dumps({"image": SETTINGS.image, "imagePullPolicy": "Never"}))
    manifests = run(source, "manifests", "--agent", "--values", values).stdout
    cluster.kubectl("apply", "--server-side", "-f", "-", input=manifests)
    cluster.forget_discovery()


@contextmanager
def previous_lab(previous, directory, names):
    """The previous release on a cluster with nodes, CDI and Cluster API."""
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(directory))
        controllers = (*CONTROLLERS, "root-ca-cert-publisher")
        cluster = stack.enter_context(SandboxCluster(sandbox, controllers=controllers))
        clusterapi.install(cluster)
        install_cdi(cluster)
        install(cluster, previous / "src")
        operator = Operator(cluster, flags=[SHORT_LEASE])
        operator.source = previous / "src"
        stack.callback(operator.kill)
        operator.start()
        yield AgentLab(sandbox, cluster, operator, names)
        assert not operator.refusals() and "Traceback" not in operator.child.output()


def upgrade_operator(lab):
    install(lab.cluster, SOURCE)
    assert lab.operator.terminate() == 0
    lab.operator.source = SOURCE
    lab.operator.start()
