"""The real operator, while one pool's patches take seconds to merge."""

import json

from nodesmith.api.conditions import health
from nodesmith.api.crds import crds
from nodesmith.api.kinds import INSTALL_NAMESPACE, OPERATOR
from tests.lab import clusterapi
from tests.lab.operator import SHORT_LEASE, Operator
from tests.pools.clusterapi import samples


def huge_layers():
    """Each sets 40,000 interfaces. Together they are over the size that a config may have."""
    for number in range(6):
        interfaces = [{"interface": f"e{n}"} for n in range(40_000)]
        patch = json.dumps({"machine": {"network": {"interfaces": interfaces}}})
        yield samples.layer(f"huge-{number}", pools=["huge"], talosPatches=[patch])


def test_the_lease_is_renewed_and_another_pool_served_while_a_huge_patch_is_merged(make_cluster):
    cluster = make_cluster(crds=crds())
    clusterapi.install(cluster)
    clusterapi.ClusterApi(cluster, "default").create_cluster("demo")
    cluster.apply(samples.join_secret(), samples.pool("small"), *huge_layers())

    def revision():
        return cluster.get("NodePool", "small").get("status", {}).get("revision")

    def lease():
        return cluster.get("Lease", OPERATOR, INSTALL_NAMESPACE)["spec"]

    with Operator(cluster, flags=[SHORT_LEASE]) as operator:
        revisions, renewals = [cluster.wait_for(revision, timeout=60)], set()
        acquired = lease()["acquireTime"]
        cluster.apply(samples.pool("huge"))

        def merged():
            seen = revision(), lease()["renewTime"]
            if health(huge := cluster.get("NodePool", "huge")).reason != "NotReconciled":
                return huge
            renewals.add(seen[1])
            if seen[0] not in revisions or (len(renewals) == 2 and len(revisions) == 1):
                revisions.append(seen[0])
                labels = {"edit": str(len(revisions))}
                cluster.apply(samples.layer(pools=["small"], nodeLabels=labels))
            return None

        huge = cluster.wait_for(merged, "the merge to end", 300)
        assert "over the limit of 400 KiB" in health(huge).message
        assert len(set(revisions)) >= 2 and len(renewals) >= 3, (revisions, renewals)
        assert lease()["acquireTime"] == acquired
        assert "lost the Lease" not in operator.child.output()
