"""Starts a change on a machine: a config, an upgrade of Talos, or one of Kubernetes.

Each function notes what it is about to do, does it, and raises what the Host then waits for. None
judges the result, which a later visit does over a connection of its own.
"""

from typing import Literal, NoReturn

from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.api.talos import minor_of
from nodesmith.api.taloshosts import TalosVersions
from nodesmith.config.disruption import Disruption
from nodesmith.config.impact import Impact
from nodesmith.config.talos.changes import (
    change_digests,
    changed_places,
    config_digest,
    with_values_from,
)
from nodesmith.config.talos.documents import Config
from nodesmith.config.talos.effects import ON_TRIAL, PODS_OF, effects
from nodesmith.config.talos.render import require_small
from nodesmith.config.talos.versions import API_SERVER, KUBELET, PROGRAMS
from nodesmith.pools.taloshosts.etcd import hand_over_leadership, require_spare
from nodesmith.pools.taloshosts.machine_log import log_mark, pull_or_explain
from nodesmith.pools.taloshosts.proving import (
    control_plane_containers,
    despite,
    end_drain,
    in_service_if_refused,
    pods_to_replace,
    return_to_service,
)
from nodesmith.pools.taloshosts.record import (
    BaseEdit,
    MachineReboot,
    SentConfig,
    TalosOs,
    machine_config,
)
from nodesmith.pools.taloshosts.upgrades import installer_image
from nodesmith.pools.taloshosts.visit import Visit, under_way
from nodesmith.pools.taloshosts.work import as_text, with_layers
from nodesmith.talosapi.machine import ApplyMode

HAS_LIFECYCLE = 13  # from this minor version, an upgrade only installs, and the client reboots

_How = Literal["Live", "Trial", "Staged"]
_MODES = {"Live": ApplyMode.NO_REBOOT, "Trial": ApplyMode.TRY, "Staged": ApplyMode.STAGED}


async def change_config(visit: Visit, config: Config, edit: BaseEdit | None = None) -> NoReturn:
    running = visit.reading.config
    found = effects(changed_places(running, config), running, config)
    risky = [place for place, effect in found.items() if effect.why == ON_TRIAL.why]
    impact = Impact.of(found.values())
    text = as_text(config, visit.record)
    reboots = impact.disruption is Disruption.REBOOT
    async with in_service_if_refused(visit):
        require_small(text)
        is_immediate = await visit.machine.check(text)
    if impact.disruption >= Disruption.RESTART:
        await _stop_if_called_off(visit)
    if risky and impact.drain:
        await _try_first(visit, with_values_from(running, config, risky))
    if not (is_immediate or reboots):
        seen = "Talos wants a reboot for this change, and the plan showed none"
        raise Fault(Reason.REJECTED, seen, "apply it with talosctl, and please report this")
    await (_make_way(visit, reboots=reboots) if impact.drain else visit.take_turn())
    how: _How = "Staged" if reboots else "Trial" if risky else "Live"
    await _send(visit, text, config_digest(config), how, impact, edit or BaseEdit())
    if reboots:
        await _note_reboot(visit)
        await finish_reboot(visit)
    raise under_way("its new config is on trial" if risky else "it is taking its new config")


async def _try_first(visit: Visit, part: Config) -> NoReturn:
    """A reboot would end a trial, so the part that needs one goes ahead alone."""
    try:
        await change_config(visit, part)
    except Fault as fault:
        if fault.reason is not Reason.INVALID_CONFIG:
            raise
        seen = (
            f"its network change cannot be tried without the part that needs a reboot: {fault.seen}"
        )
        raise fault.but(seen=seen, fix="make it in two steps, or apply it with talosctl") from None


async def _send(
    visit: Visit, text: str, digest: str, how: _How, impact: Impact, edit: BaseEdit
) -> None:
    await visit.require_still_wanted()
    restarts = how != "Staged" and impact.disruption >= Disruption.RESTART
    pods = {pod for cause in impact.causes for pod in PODS_OF.get(cause.why, ())}
    containers = await control_plane_containers(visit.machine) if pods and restarts else {}
    sent = SentConfig(
        digest=digest,
        how=how,
        at=visit.context.clock(),
        boot_id=visit.reading.boot_id,
        edit=edit,
        changes=list(change_digests(visit.reading.config, machine_config(text))),
        restarts=restarts,
        old_containers={name: containers[name] for name in pods & containers.keys()},
        old_pods=await pods_to_replace(visit, machine_config(text)) if restarts else {},
    )
    # Talos has no compare-and-swap, and a pull or a drain may have come since the reading.
    now = await visit.machine.config("v1alpha1"), await visit.machine.config("persistent")
    if now != (visit.reading.running, visit.reading.saved):
        raise under_way("its config changed meanwhile, and is being read again")
    await visit.note(sent=sent)
    async with visit.attempt(sent=None):
        await visit.machine.apply(text, _MODES[how], trial_seconds=visit.context.waits.trial)


async def upgrade_talos(visit: Visit, into: TalosOs, wanted: TalosVersions) -> NoReturn:
    await _stop_if_called_off(visit)
    machine, lifecycle = visit.machine, visit.reading.os.minor >= HAS_LIFECYCLE
    image = installer_image(into, visit.reading.config, wanted, await _installer_flavour(visit))
    if not (was_draining := visit.progress.drained):
        visit.context.announce(f"it is pulling {image}")
        await _pull(visit, image)
    await _make_way(visit, reboots=True)
    if was_draining:  # the drain may have begun for another version
        async with in_service_if_refused(visit):
            await _pull(visit, image)
    await visit.require_still_wanted()
    reboot = await _note_reboot(visit, image, into, await log_mark(machine) if lifecycle else None)
    visit.context.announce(f"it is installing Talos {into}")
    async with visit.attempt(reboot=None):
        await (machine.install(image) if lifecycle else machine.upgrade(image))
    phase = "Installed" if lifecycle else "Asked"
    await visit.note(reboot=reboot.model_copy(update={"phase": phase}))
    raise under_way(f"it is being upgraded to Talos {into}")


async def finish_reboot(visit: Visit) -> NoReturn:
    """Reboots a machine that is drained, and has its next config or its new Talos on disk."""
    reboot = visit.progress.reboot
    assert reboot
    async with visit.attempt(reboot=None):
        await visit.machine.reboot()
    asked = {"phase": "Asked", "at": visit.context.clock()}
    await visit.note(reboot=reboot.model_copy(update=asked))
    raise Fault(Reason.REBOOT_PENDING, "it is rebooting", waiting=True)


async def reboot_after_install(visit: Visit) -> NoReturn:
    """An install takes minutes, so the guards are passed once more."""
    await _make_way(visit, reboots=True)
    await finish_reboot(visit)


async def upgrade_kubernetes(
    visit: Visit, settings: NodeConfig, programs: dict[str, str]
) -> NoReturn:
    version = next(iter(programs.values()))
    async with visit.cluster() as cluster:
        if API_SERVER.name in programs:
            await cluster.require_room_for_api_server(version)
        else:
            await cluster.require_api_servers(minor_of(version))
    await change_programs(visit, settings, programs)


async def change_programs(visit: Visit, settings: NodeConfig, programs: dict[str, str]) -> NoReturn:
    version = next(iter(programs.values()))
    edit = BaseEdit(programs=programs)
    config = with_layers(visit.record, settings, edit)
    visit.context.announce(f"it is pulling the images of Kubernetes {version}")
    for program in (PROGRAMS[name] for name in programs):
        await _pull(visit, program.image(config), cri=program != KUBELET)
    await change_config(visit, config, edit)


async def _pull(visit: Visit, image: str, *, cri: bool = False) -> None:
    lifecycle, pause = visit.reading.os.minor >= HAS_LIFECYCLE, visit.context.waits.when_changing
    await pull_or_explain(visit.machine, image, lifecycle=lifecycle, cri=cri, pause=pause)


async def _stop_if_called_off(visit: Visit) -> None:
    """A machine that is not back from its reboot goes on, as the next step may be its cure."""
    if not visit.progress.reboot:
        try:
            await visit.require_not_called_off()
        except Fault as fault:
            if visit.reading.not_ready:
                raise
            raise await despite(fault, visit, return_to_service(visit)) from None


async def _make_way(visit: Visit, *, reboots: bool) -> None:
    """Returns once the Node is empty and, before a reboot, etcd can do without the machine."""
    if not visit.progress.reboot:
        await visit.require_still_wanted()
    guarded = reboots and visit.reading.is_control_plane
    if guarded:
        try:
            await require_spare(visit.machine)
        except Fault as unsafe:
            # The pool lets a broken machine go first, and its cure may need a drain and the turn.
            fault = await despite(unsafe, visit, _give_up_drain(visit))
            if not visit.progress.reboot:
                await visit.note(turn=None)
            raise fault from None
    await visit.take_turn()
    if node := visit.reading.node_name:
        if not visit.progress.drained:
            # Only the cluster can end a noted drain, so none is noted until the cluster answers.
            async with visit.cluster() as cluster:
                await cluster.node(node)
        await visit.note(drained=node)
        async with visit.cluster() as cluster:
            await cluster.drain(node, visit.context.install_namespace, visit.now)
    if guarded:
        await hand_over_leadership(visit.machine)


async def _give_up_drain(visit: Visit) -> None:
    await end_drain(visit)
    await visit.note(drained=None)


async def _note_reboot(
    visit: Visit, installer: str | None = None, into: TalosOs | None = None, mark: str | None = None
) -> MachineReboot:
    at = visit.context.clock()
    reboot = MachineReboot(
        boot_id=visit.reading.boot_id, at=at, installer=installer, into=into, log_mark=mark
    )
    await visit.note(reboot=reboot)
    return reboot


async def _installer_flavour(visit: Visit) -> str:
    read = visit.machine.resource
    where = await read("runtime", "PlatformMetadatas.talos.dev", "platformmetadata") or {}
    security = await read("runtime", "SecurityStates.talos.dev", "securitystate") or {}
    secure = "-secureboot" if security.get("secureBoot") else ""
    platform = str(where.get("platform") or "metal")
    # An image's name has no capitals, so equinixMetal gets the installer that names no platform.
    return f"{platform}-installer{secure}" if platform.islower() else f"installer{secure}"
