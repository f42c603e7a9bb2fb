"""Workers wait for their control plane, in either form in which a provider gives its version."""

import pytest

from nodesmith.api.clusterapi import KubeadmControlPlane
from nodesmith.pools.clusterapi.admission import version_skew

OLD, NEW = "v1.34.3", "v1.35.0"


def listed(*versions):
    return {"versions": [{"version": version, "replicas": 1} for version in versions]}


@pytest.mark.parametrize(
    ("status", "waits"),
    [
        ({"version": OLD}, True),
        (listed(OLD, NEW), True),
        (listed() | {"version": OLD}, True),
        ({"version": NEW}, False),
        (listed(NEW), False),
    ],
)
def test_workers_wait_until_the_oldest_control_plane_has_their_version(status, waits):
    obj = {"metadata": {"name": "demo"}, "spec": {"version": NEW}, "status": status}
    fault = version_skew(NEW, KubeadmControlPlane.parse(obj))
    assert (fault is not None) is waits
    assert not fault or (fault.waiting and f"from {OLD} to {NEW}" in fault.seen)
