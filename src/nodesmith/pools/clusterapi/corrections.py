"""Keeps a pool on what release 0.1.0 rendered, until its machines are replaced anyway."""

from contextlib import suppress

from nodesmith.api.clusterapi import MachineDeployment
from nodesmith.api.nodepool import NodePool
from nodesmith.pools.clusterapi.fleet import Blueprint
from nodesmith.pools.clusterapi.render import RenderedPool
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader


async def without_needless_roll(reader: Reader, pool: NodePool, new: RenderedPool) -> RenderedPool:
    """Leaves the corrections out if they are all that would change for the machines.

    Nothing records the choice: the names of the templates in use tell it, even to a pool that was
    deleted and applied again.
    """
    if new.uncorrected is None:
        return new
    status, live = pool.status, None
    with suppress(Forbidden):
        live = await reader.get(MachineDeployment, pool.namespace, new.pool.name)
    names = status.config_template or "", status.machine_template or ""
    current = (
        Blueprint.of(live.template) if live else Blueprint(*names, new.pool.spec.kubernetes_version)
    )
    if current == new.blueprint or not (live or any(names) or status.history):
        return new
    # Undoing an edit in mid-rollout keeps the old machines, and a failed one is not tried again.
    revisions = status.last_good_revision, status.rolled_back and status.rolled_back.revision
    kept = [Blueprint.kept(e.talos) for e in status.history if e.talos and e.revision in revisions]
    old = new.uncorrected()
    return old if old.blueprint in (current, *kept) else new
