"""Writes a rendered pool to the cluster, in an order that Cluster API never trips over."""

from collections.abc import Sequence

from nodesmith.api.clusterapi import (
    DEPLOYMENT_LABEL,
    MACHINE_HEALTH_CHECK,
    TALOS_CONFIG_TEMPLATE,
    KubevirtMachineTemplate,
    MachineDeployment,
    MachineSet,
    TalosConfigTemplate,
    Template,
    sources_of,
)
from nodesmith.api.history import KeptRevision
from nodesmith.api.kinds import (
    CONFIG_MAP,
    GROUP,
    KUBEVIRT_MACHINE_TEMPLATE,
    MANAGED,
    POOL_LABEL,
    Json,
    Key,
)
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import format_time, parse_time
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.pools.clusterapi import templates
from nodesmith.pools.clusterapi.admission import other_manager
from nodesmith.pools.clusterapi.deployment import (
    CAPACITY,
    ClusterApiPool,
    health_check,
    machine_deployment,
)
from nodesmith.pools.clusterapi.fleet import (
    Blueprint,
    by_template,
    copied_content,
    read_fleet,
)
from nodesmith.pools.clusterapi.osimage import trust_name
from nodesmith.pools.clusterapi.sizing import capacity_in
from nodesmith.pools.clusterapi.target import DeploymentTarget, kept_annotations
from nodesmith.runtime.controller import Pass
from nodesmith.store.applied import is_applied
from nodesmith.store.protocol import Conflict, Selection

_TEMPLATES: tuple[type[Template], ...] = (TalosConfigTemplate, KubevirtMachineTemplate)
_COUNT_KEEPER = "nodesmith-replicas"
# Present while the deployment's count is ours, and so would go if we stopped stating it.
_FIXED = f"{GROUP}/fixed-replicas"
# Present while a patch of ours pauses the deployment, which no apply would undo.
_PAUSED = f"{GROUP}/paused"
_RESUMED = f"{GROUP}/resumed-at"
_RESTORED = f"{GROUP}/restored-template"


async def our_deployment(run: Pass, pool: ClusterApiPool) -> MachineDeployment | None:
    live = await run.get(MachineDeployment, pool.namespace, pool.name)
    return live if live and not other_manager(live, pool.node_pool.name) else None


async def deliver(run: Pass, target: DeploymentTarget, *, admitted: bool) -> bool:
    """Writes the pool's objects, and returns whether its deployment changed.

    Until it is admitted, a deployment keeps the templates that it has, and a new one is not made.
    """
    pool = target.pool
    live = await our_deployment(run, pool)
    if live and live.metadata.deletion_timestamp:
        raise Fault(Reason.DELETING, f"waiting for the old {live.key} to go", waiting=True)
    blueprint, annotations = target.blueprint, target.templates.annotations
    if not admitted and not (live and Blueprint.of(live.template) == blueprint):
        if live is None:
            return False
        blueprint = Blueprint.of(live.template)
        # An autoscaler is told of the machines that the deployment makes now, and of no others.
        running = (kept_annotations(pool, blueprint) or {}) | live.metadata.annotations
        annotations = {key: annotations[key] for key in annotations if not key.startswith(CAPACITY)}
        annotations |= capacity_in(running)
    elif target.output:
        await _put_template(run, target.output.config_template, live)
        await _put_template(run, target.output.machine_template, live)
    if target.trust:
        await _put_trust(run, target.trust)
    deployment = machine_deployment(pool, blueprint, annotations)
    written = await _put_deployment(run, pool, deployment, live)
    await run.apply(health_check(pool))
    return live is None or written.metadata.resource_version != live.metadata.resource_version


async def pause(run: Pass, pool: Key) -> None:
    """Stops Cluster API from replacing machines. It reads no spec, as that may be invalid."""
    for live in await run.list(MachineDeployment, pool.namespace, {POOL_LABEL: pool.name}):
        if not (live.paused or live.metadata.deletion_timestamp or other_manager(live, pool.name)):
            marks = {"annotations": {_PAUSED: "true"}}
            await run.patch(live.key, {"metadata": marks, "spec": {"paused": True}})


async def _resume(run: Pass, live: MachineDeployment) -> Json:
    marks = {"annotations": {_PAUSED: None, _RESUMED: format_time(run.now)}}
    return await run.patch(live.key, {"metadata": marks, "spec": {"paused": None}})


def resumed_at(live: MachineDeployment) -> float:
    """Tells when our last pause ended, of which a stalled pool's status may know nothing."""
    try:
        return parse_time(live.metadata.annotations.get(_RESUMED, ""))
    except ValueError:
        return 0.0


async def _put_trust(run: Pass, wanted: Json) -> None:
    key = Key.of(wanted)
    live = await run.get_raw(key)
    if live and not MANAGED.items() <= (live["metadata"].get("labels") or {}).items():
        seen = f"{key} is someone else's, and this pool needs the name"
        raise Fault(Reason.OWNED_ELSEWHERE, seen, "rename one of them")
    await run.apply(wanted)


async def _put_template(run: Pass, wanted: Json, deployment: MachineDeployment | None) -> None:
    """Creates it, and never writes to one that exists: its provider would refuse."""
    key = Key.of(wanted)
    live = await run.get_raw(key)
    if live is None:
        created = await run.apply(wanted)
        if deployment and key.name in by_template(await run.get_raw(deployment.key) or {}):
            # Cluster API does not watch templates, and can take minutes to notice one is back.
            nudge = {_RESTORED: created["metadata"]["uid"]}
            await run.patch(deployment.key, {"metadata": {"annotations": nudge}})
    elif not is_applied({"metadata": {}, "spec": wanted["spec"]}, live):
        raise Fault(
            Reason.DRIFTED,
            f"{key} does not match the content hash in its name, perhaps because it was applied "
            "with masked secrets",
            "delete it, and it is written again",
        )


async def _put_deployment(
    run: Pass, pool: ClusterApiPool, wanted: Json, live: MachineDeployment | None
) -> MachineDeployment:
    if "replicas" in wanted["spec"]:
        wanted = merge_patch(wanted, {"metadata": {"annotations": {_FIXED: "true"}}})
    elif live and _FIXED in live.metadata.annotations:
        await _hand_over_count(run, live)
    written = await run.apply(_with_live_versions(wanted, live) if live else wanted)
    if written["spec"].get("replicas") is None:  # Cluster API's webhook sets it, where it runs
        version = {"resourceVersion": written["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "spec": {"replicas": pool.replicas(None)}}
        written = await run.patch(Key.of(written), patch, manager=_COUNT_KEEPER)
    if live and _PAUSED in live.metadata.annotations and not wanted["spec"].get("paused"):
        written = await _resume(run, live)
    return MachineDeployment.parse(written)


def _with_live_versions(wanted: Json, live: MachineDeployment) -> Json:
    """Keeps the apiVersion of each v1beta1 reference, as Cluster API rewrites it."""
    config, vm = live.template.config_ref.api_version, live.template.infrastructure_ref.api_version
    if not config or not vm:
        return wanted
    spec = {
        "bootstrap": {"configRef": {"apiVersion": config}},
        "infrastructureRef": {"apiVersion": vm},
    }
    patched: Json = merge_patch(wanted, {"spec": {"template": {"spec": spec}}})
    return patched


async def _hand_over_count(run: Pass, live: MachineDeployment) -> None:
    """Gives the count a second manager, so that it is not reset when we stop applying it."""
    current = await run.store.get(live.key)
    if current is None:
        raise Conflict(f"{live.key} has just been deleted")
    metadata = {
        name: current["metadata"][name] for name in ("name", "namespace", "resourceVersion")
    }
    claim = {"metadata": metadata, "spec": {"replicas": current["spec"].get("replicas")}}
    head = {"apiVersion": current["apiVersion"], "kind": current["kind"]}
    await run.store.apply(head | claim, manager=_COUNT_KEEPER)


async def restore_templates(run: Pass, pool: ClusterApiPool) -> None:
    """Puts back a template that can no longer be rendered, from a Machine's copy of it."""
    live = await our_deployment(run, pool)
    if live is None or live.metadata.deletion_timestamp:
        return
    fleet = await read_fleet(run, live)
    configs, vms = [m.config for m in fleet.members], [m.vm for m in fleet.members]
    for model, present, name, copies in (
        (TalosConfigTemplate, fleet.config_template, fleet.blueprint.config_template, configs),
        (KubevirtMachineTemplate, fleet.machine_template, fleet.blueprint.machine_template, vms),
    ):
        for content in (copied_content(copy) for copy in copies if copy and not present):
            if templates.template_name(pool, content) == name:
                wanted = templates.template(pool, model.KIND, name, content)
                await _put_template(run, wanted, live)
                break


async def prune(run: Pass, target: DeploymentTarget, kept: Sequence[KeptRevision]) -> None:
    """Deletes unused templates. It finds them by label, as another pool's name may begin alike."""
    pool, trust_needed = target.pool, target.trust is not None
    # A machine template that stays also keeps its golden from being pruned.
    pairs = [entry.talos for entry in kept if entry.talos]
    names = {name for pair in pairs for name in (pair.config_template, pair.machine_template)}
    for model in _TEMPLATES:
        for template in await run.list(model, pool.namespace, pool.labels | MANAGED):
            if (
                template.name in names
                or await _is_named(run, template)
                or await _may_yet_be_named(run, pool, template)
            ):
                trust_needed |= any(
                    "certConfigMap" in source.get("http", ())
                    for source in sources_of(template.content)
                )
            else:
                await run.delete(template.key)
    if not trust_needed:
        for obj in await run.list_raw(CONFIG_MAP, pool.namespace, pool.labels | MANAGED):
            if obj["metadata"]["name"] == trust_name(pool):
                await run.delete(Key.of(obj))


async def _is_named(run: Pass, template: Template) -> bool:
    return bool(
        await run.find(MachineDeployment, by_template, template.name, template.namespace)
        or await run.find(MachineSet, by_template, template.name, template.namespace)
    )


async def _may_yet_be_named(run: Pass, pool: ClusterApiPool, template: Template) -> bool:
    """Whether a MachineSet that is yet to be made, or that the cache lacks, may name it."""
    live = await our_deployment(run, pool)
    if live and live.observed_generation < live.metadata.generation:
        return True
    sets = Selection(MachineSet.KIND, pool.namespace, {DEPLOYMENT_LABEL: pool.name})
    return any(template.name in by_template(group) for group in await run.store.list(sets))


async def tear_down(run: Pass, pool: Key) -> bool:
    """Deletes the deployment, then its templates. Returns True once nothing is left."""
    labels = {POOL_LABEL: pool.name, **MANAGED}
    deployments = await run.list(MachineDeployment, pool.namespace, labels)
    if any(other_manager(deployment, pool.name) for deployment in deployments):
        return True
    if not all([await run.delete(deployment.key) for deployment in deployments]):
        return False
    for kind in (
        MACHINE_HEALTH_CHECK,
        TALOS_CONFIG_TEMPLATE,
        KUBEVIRT_MACHINE_TEMPLATE,
        CONFIG_MAP,
    ):
        for obj in await run.list_raw(kind, pool.namespace, labels):
            await run.delete(Key.of(obj))
    return True
