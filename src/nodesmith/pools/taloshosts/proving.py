"""Waits until a machine that was changed is healthy again, and puts it back in service."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from nodesmith.api.hints import hint, joined
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.talos.documents import Config
from nodesmith.config.talos.spelling import PODS, pod_name
from nodesmith.config.talos.versions import API_SERVER, KUBELET, PROGRAMS, PROXY, is_enabled
from nodesmith.pools.taloshosts.visit import Visit, under_way
from nodesmith.talosapi.faults import see_log
from nodesmith.talosapi.machine import TalosMachine

_POD_STATUSES = "StaticPodStatuses.kubernetes.talos.dev"


async def return_to_service(visit: Visit) -> None:
    """Returns once nothing is left of the last change. It writes nothing if nothing was."""
    progress, reading = visit.progress, visit.reading
    if visit.now < progress.restarted_at + visit.context.waits.effect:
        raise under_way("its services are restarting")
    if progress.turn or progress.old_containers:
        await _require_new_containers(visit)
    if progress.old_pods:
        await _require_new_pods(visit)
    if reading.node_name and progress.upgraded:
        await _require_upgraded(visit, reading.node_name)
    await end_drain(visit)
    await visit.note(
        os=reading.os if progress.reboot and progress.reboot.into else progress.os,
        installer=(progress.reboot and progress.reboot.installer) or progress.installer,
        reboot=None,
        drained=None,
        turn=None,
        restarted_at=0.0,
        old_containers={},
        old_pods={},
        upgraded=[],
    )


async def end_drain(visit: Visit) -> None:
    if node := visit.progress.drained:
        async with visit.cluster() as cluster:
            await cluster.uncordon(node, visit.reading.boot_id)


async def despite(fault: Fault, visit: Visit, recovery: Awaitable[None]) -> Fault:
    """Tries to let pods back despite a fault. Gives that fault, with what keeps them away."""
    try:
        await recovery
    except Fault as obstacle:
        # The drain stays noted, so each visit tries again. A wait of a moment is no news.
        if visit.progress.drained and obstacle.reason is not Reason.ROLLING_OUT:
            seen = f"{fault.seen}, and its Node may still be cordoned, as {obstacle.seen}"
            return fault.but(seen=seen, fix=joined(*filter(None, (fault.fix, obstacle.fix))))
    return fault


@asynccontextmanager
async def in_service_if_refused(visit: Visit) -> AsyncIterator[None]:
    """Ends the drain and the turn for an earlier revision, if the next one cannot begin."""
    try:
        yield
    except Fault as fault:
        if fault.waiting or visit.reading.not_ready:
            raise
        raise await despite(fault, visit, return_to_service(visit)) from None


async def control_plane_containers(machine: TalosMachine) -> dict[str, str]:
    """Gives the id of each control-plane program's container, if it is ready."""
    pods = await machine.resources("k8s", _POD_STATUSES)
    return {
        container["name"]: container.get("containerID", "")
        for name, status in pods.items()
        if name.startswith("kube-system/")
        for container in status.get("containerStatuses") or ()
        if container.get("ready")
    }


async def pods_to_replace(visit: Visit, config: Config) -> dict[str, str]:
    """Gives the containers of each running static pod that this config edits."""
    old, new = (
        _static_pods(one, visit.reading.node_name) for one in (visit.reading.config, config)
    )
    edited = {name for name in old.keys() & new.keys() if old[name] != new[name]}
    running = await _pod_containers(visit.machine) if edited else {}
    return {name: running[name] for name in edited if running.get(name)}


def _static_pods(config: Config, node: str | None) -> dict[str, Json]:
    pods = {pod_name(pod): pod for pod in PODS.read(config) or ()}
    for identity, body in config.items():
        if identity.kind == "KubeStaticPodConfig":
            namespace, name = pod_name(body.get("pod"))
            pods[namespace, name or identity.name] = body.get("pod")
    return {f"{namespace}/{name}-{node}": pod for (namespace, name), pod in pods.items()}


async def _pod_containers(machine: TalosMachine) -> dict[str, str]:
    return {
        name: " ".join(
            filter(None, (c.get("containerID") for c in pod.get("containerStatuses") or ()))
        )
        for name, pod in (await machine.resources("k8s", _POD_STATUSES)).items()
    }


async def _require_new_pods(visit: Visit) -> None:
    """Until the kubelet replaces an edited pod, its status is that of the last version."""
    if visit.now > visit.progress.restarted_at + visit.context.waits.pod_replacement:
        return  # the edit may be one that the kubelet takes for none, such as of a default
    running = await _pod_containers(visit.machine)
    for name, old in visit.progress.old_pods.items():
        if running.get(name) == old:
            seen = f"the static pod {name} has not been replaced since the change"
            fix = see_log("kubelet", visit.machine.name)
            raise Fault(Reason.POD_NOT_READY, seen, fix, waiting=True)


async def _require_new_containers(visit: Visit) -> None:
    """The old pod counts as ready until it is replaced, which a change may also never cause."""
    progress, containers = visit.progress, await control_plane_containers(visit.machine)
    stays = visit.now > progress.restarted_at + visit.context.waits.pod_replacement
    # Talos calls a control plane ready while it has yet to list any of its pods.
    for name, old in ({API_SERVER.name: None} | progress.old_containers).items():
        missing = name not in containers and is_enabled(PROGRAMS[name], visit.reading.config)
        if missing or (old and containers.get(name) == old and not stays):
            fix = hint(
                "if this lasts, see {}",
                "talosctl",
                "get",
                "staticpodstatus",
                "--output",
                "yaml",
                "--nodes",
                visit.machine.name,
            )
            seen = f"{name} has not turned ready since the change"
            raise Fault(Reason.POD_NOT_READY, seen, fix, waiting=True)


async def _require_upgraded(visit: Visit, node: str) -> None:
    config, upgraded = visit.reading.config, [PROGRAMS[name] for name in visit.progress.upgraded]
    async with visit.cluster() as cluster:
        for program in upgraded:
            if program in (API_SERVER, KUBELET) and (version := program.version(config)):
                await cluster.require_running(node, program.name, version)
        if PROXY in upgraded:
            await cluster.set_proxy_image(PROXY.image(config))
