"""What each call does. Replies are dicts by field number, or lists of them for a stream."""

import asyncio
import gzip
import tarfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from grpclib import GRPCError, Status

from tests.lab.talos import config, resources
from tests.lab.talos.wire import Present

READER, OPERATOR, ADMIN = ROLES = ("os:reader", "os:operator", "os:admin")
_MODES = ("REBOOT", "AUTO", "NO_REBOOT", "STAGED", "TRY")
_NAMESPACE = ("unknown", "system", "cri")
_CONTAINERD = {"driver": (1, ("containerd", "cri")), "namespace": (2, _NAMESPACE)}
_RESOURCE = {"namespace": (1, str), "type": (2, str)}


@dataclass(frozen=True)
class Method:
    name: str
    handle: Callable
    role: str
    request: dict
    streams: bool
    changes: bool
    since: tuple
    control_plane: bool


METHODS: dict[str, Method] = {}


def method(name, role, request=None, *, streams=False, changes=False, since=(), only=None):
    def register(handle):
        service, _, short = name.rpartition("/")
        service = {"": "machine.MachineService", "State": "cosi.resource.State"}.get(
            service, f"machine.{service}"
        )
        METHODS[f"/{service}/{short}"] = Method(
            name, handle, role, request or {}, streams, changes, since, only == "controlplane"
        )
        return handle

    return register


@method("Version", READER)
async def _version(machine, call):
    version = {1: machine.version, 5: "linux", 6: "amd64"}
    return {2: version, 3: {1: machine.platform, 2: "metal"}, 4: {1: True}}


@method("State/Get", READER, {**_RESOURCE, "id": (3, str)})
async def _get(machine, call):
    namespace, kind, key = call.request.values()
    found = resources.find(machine, call.role == ADMIN, namespace, kind)
    if key not in found:
        message = f"resource {kind}({namespace}/{key}@undefined) doesn't exist"
        raise GRPCError(Status.NOT_FOUND, message)
    return {1: found[key]()}


@method("State/List", READER, _RESOURCE, streams=True)
async def _list(machine, call):
    found = resources.find(machine, call.role == ADMIN, *call.request.values())
    return [{1: message()} for message in found.values()]


@method("Read", ADMIN, {"path": (1, str)}, streams=True)
async def _read(machine, call):
    path = call.request["path"]
    if (text := machine.read(path)) is None:
        raise GRPCError(Status.NOT_FOUND, f"stat {path}: no such file or directory")
    data = text.encode()
    return [{2: data[start : start + 1024]} for start in range(0, len(data), 1024)]


@method("Logs", READER, {"namespace": (1, str), "id": (2, str), "tail": (5, int)}, streams=True)
async def _logs(machine, call):
    namespace, service, tail = call.request.values()
    if (namespace, service) != ("system", "machined"):
        raise GRPCError(Status.UNKNOWN, f'log "{service}" was not registered')
    data = "".join(f"{line}\n" for line in machine.log[max(len(machine.log) - tail, 0) :]).encode()
    return [{2: data[start : start + 1024]} for start in range(0, len(data), 1024)]


@method("ServiceList", READER)
async def _services(machine, call):
    services = [
        {1: name, 2: "Running", 3: {}, 4: {2: ok}} for name, ok in machine.services().items()
    ]
    # A service with no health check is of unknown health.
    return {2: [*services, {1: "dashboard", 2: "Running", 3: {}, 4: {1: True}}]}


@method("ServiceRestart", OPERATOR, {"id": (1, str)}, changes=True)
async def _restart(machine, call):
    name = call.request["id"]
    if name != "kubelet":
        message = f'service "{name}" doesn\'t support restart operation via API'
        raise GRPCError(Status.UNKNOWN, message)
    return {2: f'Service "{name}" restarted'}


@method("Kubeconfig", ADMIN, streams=True, only="controlplane")
async def _kubeconfig(machine, call):
    data = machine.cluster.kubeconfig.encode()
    entry = tarfile.TarInfo("kubeconfig")
    entry.size, entry.mode = len(data), 0o600
    # Talos never closes the archive, so it lacks the last padding and the blocks that end one.
    return [{2: gzip.compress(entry.tobuf(tarfile.USTAR_FORMAT) + data)}]


@method(
    "ApplyConfiguration",
    ADMIN,
    {
        "data": (1, str),
        "mode": (4, _MODES),
        "dry_run": (5, bool),
        "timeout": (6, {"seconds": (1, int), "nanos": (2, int)}),
    },
    changes=True,
)
async def _apply(machine, call):
    text, mode, dry_run, timeout = call.request.values()
    exclusive = machine.release >= (1, 13, 3) or (1, 12, 9) <= machine.release < (1, 13)
    if exclusive and machine.applying:
        message = "another apply configuration is already in progress"
        raise GRPCError(Status.FAILED_PRECONDITION, message)
    if mode != "TRY":
        machine.cancel_trial()
    await _validate(machine, text)
    mode = _resolve_mode(machine, text, mode)
    details = {
        "REBOOT": "Applied configuration with a reboot",
        "STAGED": "Staged configuration to be applied after the next reboot",
    }.get(mode, "Applied configuration without a reboot")
    if dry_run:
        changes = config.diff(machine.active, text) or "No changes."
        details = f"Dry run summary:\n{details} (skipped in dry-run).\nConfig diff:\n\n{changes}"
    elif mode == "TRY":
        machine.start_trial(text, timeout["seconds"] + timeout["nanos"] / 1e9 if timeout else 60)
    else:
        machine.save(text)
        if mode == "NO_REBOOT":
            machine.activate(text)
        elif mode == "REBOOT":
            await reboot(machine, call)
    return {3: _MODES.index(mode), 4: details}


async def _validate(machine, text):
    error = config.load_error(text, machine.version)
    if not error and machine.cluster.validates:
        machine.applying = True
        try:
            error = await asyncio.to_thread(config.validation_error, text)
        finally:
            machine.applying = False
    if error:
        raise GRPCError(Status.INVALID_ARGUMENT, error)


def _resolve_mode(machine, text, mode):
    if machine.release >= (1, 14) and mode == "REBOOT":
        message = "the REBOOT mode is not supported, please use AUTO or NO_REBOOT modes instead"
        raise GRPCError(Status.UNIMPLEMENTED, message)
    needs_reboot = machine.release < (1, 14) and config.needs_reboot(machine.active, text)
    if needs_reboot and mode in ("TRY", "NO_REBOOT"):
        changes = config.diff(machine.active, text)
        message = f"this config change can't be applied in immediate mode\ndiff:\n{changes}"
        raise GRPCError(Status.INVALID_ARGUMENT, message)
    return mode if mode != "AUTO" else "REBOOT" if needs_reboot else "NO_REBOOT"


@method("Reboot", OPERATOR, {"mode": (1, ("DEFAULT", "POWERCYCLE", "FORCE"))}, changes=True)
async def reboot(machine, call, stage="rebooting"):
    await machine.cluster.reboot(machine, call.method, stage)
    return {2: str(uuid.uuid4())}


@method("Rollback", ADMIN, changes=True)
async def _rollback(machine, call):
    if not machine.previous:
        raise GRPCError(Status.UNKNOWN, "cannot rollback: no previous installation")
    machine.installed = machine.previous
    await reboot(machine, call)
    return {}


async def _pull(machine, image, driver, namespace):
    if namespace == "unknown":
        raise GRPCError(Status.INVALID_ARGUMENT, "invalid namespace NS_UNKNOWN")
    if (driver, namespace, image) in machine.images:
        return
    # Talos retries all errors but "not found" for longer than any test waits.
    if any(part in image for part in machine.cluster.refused_images):
        registry, _, path = image.partition("/")
        machine.say(
            f'retrying error: failed to pull image "{image}": failed to resolve reference '
            f'"{image}": failed to do request: Head "https://{registry}/v2/{path}?sig=hunter2": '
            "dial tcp 192.0.2.7:443: connect: connection refused"
        )
    while any(p in image for p in machine.cluster.hanging_images | machine.cluster.refused_images):
        await asyncio.sleep(0.05)
    if not machine.cluster.has_image(image):
        message = f'error pulling image: failed to resolve reference "{image}": not found'
        raise GRPCError(Status.NOT_FOUND, message)
    machine.images.add((driver, namespace, image))


@method("ImagePull", OPERATOR, {"namespace": (1, _NAMESPACE), "image": (2, str)}, changes=True)
async def _image_pull(machine, call):
    await _pull(machine, call.request["image"], "cri", call.request["namespace"])
    return {}


def _instance(call):
    if not call.request["containerd"]:
        raise GRPCError(Status.INVALID_ARGUMENT, "containerd instance is required")
    return call.request["containerd"].values()


@method(
    "ImageService/Pull",
    OPERATOR,
    {"containerd": (1, _CONTAINERD), "image": (3, str)},
    streams=True,
    changes=True,
    since=(1, 13),
)
async def _service_pull(machine, call):
    await _pull(machine, call.request["image"], *_instance(call))
    return [{2: {1: "layer", 2: {}}}, {1: call.request["image"]}]


@method(
    "LifecycleService/Upgrade",
    ADMIN,
    {"containerd": (1, _CONTAINERD), "source": (2, {"image": (1, str)})},
    streams=True,
    changes=True,
    since=(1, 13),
)
async def _install(machine, call):
    if not (image := config.dig(call.request, "source.image")):
        raise GRPCError(Status.INVALID_ARGUMENT, "installer image name is required")
    machine.say(f"starting upgrade: installer_image={image}, disk=/dev/sda")
    if (*_instance(call), image) not in machine.images:
        message = f'upgrade failed: installer image "{image}" not found in containerd store'
        raise GRPCError(Status.INTERNAL, message)
    code = machine.install(image)
    last = "installation complete" if code == 0 else "Error: the installation failed"
    progress = [{1: {1: "running the installer"}}, {1: {1: last}}]
    return progress + ([] if code is None else [{1: {2: Present(code)}}])


@method(
    "Upgrade",
    ADMIN,
    {"image": (1, str), "preserve": (2, bool), "stage": (3, bool), "force": (4, bool)},
    changes=True,
)
async def _upgrade(machine, call):
    image, preserve, _, force = call.request.values()
    try:
        await _pull(machine, image, "containerd", "system")
    except GRPCError as error:
        message = f'error validating installer image "{image}": {error.message}'
        raise GRPCError(Status.UNKNOWN, message) from None
    preserve_skips = machine.release >= (1, 13, 4) or (1, 12, 9) <= machine.release < (1, 13)
    unchecked = not machine.control_plane or force or (preserve and preserve_skips)
    if not unchecked and (problem := _upgrade_problem(machine.cluster.members)):
        raise GRPCError(Status.UNKNOWN, f"error validating etcd for upgrade: {problem}")
    # The reply comes first, so a failed install shows only as the old version coming back.
    machine.install(image)
    await reboot(machine, call, "upgrading")
    return {2: "Upgrade request received", 3: str(uuid.uuid4())}


def _upgrade_problem(members):
    if len(members) == 2:
        return "etcd member count(2) is insufficient to maintain quorum if upgrade commences"
    for member in members:
        if not member.etcd_healthy:
            return (
                f"etcd member {member.member_id:016x} is not healthy; "
                "all members must be healthy to perform an upgrade"
            )
    return None
