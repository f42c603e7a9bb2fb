"""Pytest fixtures for real clusters."""

import itertools
import shutil
from contextlib import ExitStack

import pytest

from nodesmith.api.crds import crds
from tests.lab.cluster import Cluster

_namespace_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def session_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), crds=crds()) as cluster:
        yield cluster
    shutil.rmtree(cluster.directory / "etcd")


@pytest.fixture
def cluster(session_cluster):
    """The shared API server with our CRDs, wiped after each test. It runs no garbage collector."""
    yield session_cluster
    session_cluster.wipe()


@pytest.fixture
def namespace(cluster):
    return cluster.create_namespace(f"test-{next(_namespace_numbers)}")


@pytest.fixture
def make_cluster(tmp_path_factory):
    """Starts a private cluster, with our CRDs unless `crds` says otherwise."""
    with ExitStack() as stack:

        def make(**options):
            directory = tmp_path_factory.mktemp("cluster")
            stack.callback(shutil.rmtree, directory / "etcd", ignore_errors=True)
            return stack.enter_context(Cluster(directory, **{"crds": crds(), **options}))

        yield make
