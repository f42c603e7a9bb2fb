"""What can be asked of one Talos machine. Every failure is a Fault that holds no secret."""

import io
import ipaddress
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache, partial
from typing import Any, Literal
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from grpclib.const import Status
from grpclib.exceptions import GRPCError, StreamTerminatedError

from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats import yaml
from nodesmith.formats.terminal import one_line
from nodesmith.formats.yaml_scalars import resolve
from nodesmith.talosapi import faults, methods
from nodesmith.talosapi.channel import MAX_REPLY_SIZE, ReplyTooLarge, TalosChannel
from nodesmith.talosapi.methods import TalosMethod
from nodesmith.talosapi.talosconfig import ADMIN, Talosconfig

PORT = 50000

_GZIP = 16 + zlib.MAX_WBITS
_CRI_DRIVER = 1  # the containerd that keeps its images on disk
_SYSTEM_NAMESPACE, _CRI_NAMESPACE = 1, 2


class ApplyMode(IntEnum):
    NO_REBOOT = 2
    STAGED = 3
    TRY = 4


@dataclass(frozen=True)
class EtcdMember:
    id: int
    hostname: str
    address: str
    learner: bool


@dataclass(frozen=True)
class EtcdStatus:
    member: int
    leader: int
    raft_index: int
    applied_index: int
    errors: tuple[str, ...]
    learner: bool


@asynccontextmanager
async def connect(talosconfig: Talosconfig, address: str) -> AsyncIterator["TalosMachine"]:
    """Opens a new connection to HOST[:PORT], and proves that the talosconfig may manage it."""
    talosconfig.check_expiry()
    host, port = _host_and_port(address)
    with closing(TalosChannel(host, port, ssl=talosconfig.tls)) as channel:
        machine = TalosMachine(channel, talosconfig, host, port)
        with machine._explained(methods.VERSION):
            try:
                (reply,) = await machine._send(methods.VERSION)
            except (StreamTerminatedError, ConnectionResetError, BrokenPipeError):
                await channel.hear_refusal()
                raise
        if reply.answer.features.rbac and ADMIN not in talosconfig.roles:
            raise faults.role_fault(talosconfig)
        yield replace(machine, _version=reply.answer.version.tag)


@lru_cache(maxsize=1024)
def _parsed(spec: str, type: str) -> Json:
    """An idle machine gives the same text at every check. Callers must not change the result."""
    specs = yaml.load_all(spec, type, plain=partial(resolve, yes_no=False))
    return dict(specs[0]) if specs else {}


def _host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        return str(ipaddress.ip_address(address)), PORT
    with suppress(ValueError):
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.hostname:
            port = url.port or (443 if url.scheme == "https" else PORT)
            return url.hostname.encode("idna").decode(), port
    seen = f"{one_line(address)} is not an address"
    raise Fault(Reason.INVALID_CONFIG, seen, "write it as HOST or HOST:PORT")


@dataclass(frozen=True, repr=False)
class TalosMachine:
    _channel: TalosChannel
    _talosconfig: Talosconfig
    host: str
    port: int
    _node: str | None = None
    _version: str = ""

    def __str__(self) -> str:
        from nodesmith.trust.dial import authority  # it loads an HTTP client

        return self._node or authority(self.host, self.port)

    @property
    def name(self) -> str:
        """Its address as talosctl takes a node's, which is with no port."""
        return self._node or self.host

    def through(self, node: str) -> "TalosMachine":
        """Another machine, which this one forwards to. Only a control plane does that."""
        return replace(self, _node=node, _version="")

    async def version(self) -> str:
        return self._version or (await self._call(methods.VERSION))[0].answer.version.tag

    async def resource(self, namespace: str, type: str, id: str) -> Json | None:
        replies = await self._find(methods.GET, namespace=namespace, type=type, id=id)
        return self._spec(replies[0].resource, type) if replies else None

    async def resources(self, namespace: str, type: str) -> dict[str, Json]:
        replies = await self._call(methods.LIST, namespace=namespace, type=type)
        return {reply.resource.metadata.id: self._spec(reply.resource, type) for reply in replies}

    async def config(self, id: Literal["v1alpha1", "persistent"]) -> str | None:
        """The running or the saved config, as it was applied. After a boot none is saved."""
        kind = {"namespace": "config", "type": "MachineConfigs.config.talos.dev"}
        replies = await self._find(methods.GET_CONFIG, id=id, **kind)
        with self._reading("a config"):
            return replies[0].resource.spec.binary.text.decode() if replies else None

    async def read(self, path: str) -> bytes | None:
        chunks = await self._find(methods.READ, path=path)
        return None if chunks is None else b"".join(chunk.data for chunk in chunks)

    async def log(self, lines: int) -> list[str]:
        """The end of machined's log. Quote it only through `faults`."""
        chunks = await self._call(methods.LOGS, namespace="system", id="machined", tail_lines=lines)
        return b"".join(chunk.data for chunk in chunks).decode(errors="replace").splitlines()

    async def services(self) -> dict[str, bool]:
        """Whether each service runs and is not unhealthy. Some have no health check."""
        (reply,) = await self._call(methods.SERVICE_LIST)
        return {
            service.id: service.state == "Running"
            and (service.health.healthy or service.health.unknown)
            for service in reply.answer.services
        }

    async def check(self, text: str) -> bool:
        """Whether Talos takes this config without a reboot. From 1.14 it takes any valid one."""
        with self._explained(methods.APPLY, text):
            try:
                # A dry run in any other mode would stop a running trial from reverting.
                await self._send(
                    methods.APPLY, data=text.encode(), mode=ApplyMode.TRY, dry_run=True
                )
            except GRPCError as error:
                if faults.needs_reboot(error):
                    return False
                raise
        return True

    async def apply(self, text: str, mode: ApplyMode, *, trial_seconds: int = 60) -> None:
        trial = {"seconds": trial_seconds} if mode is ApplyMode.TRY else None
        with self._explained(methods.APPLY, text):
            await self._send(methods.APPLY, data=text.encode(), mode=mode, trial=trial)

    async def pull(self, image: str, *, lifecycle: bool, cri: bool = False) -> None:
        """Pulls for Talos's own use, or with `cri` for pods. `lifecycle` needs Talos 1.13."""
        namespace = _CRI_NAMESPACE if cri else _SYSTEM_NAMESPACE
        if lifecycle:
            containerd = {"driver": _CRI_DRIVER, "namespace": namespace}
            await self._pull(methods.LIFECYCLE_PULL, image, containerd=containerd)
        else:
            await self._pull(methods.IMAGE_PULL, image, namespace=namespace)

    async def upgrade(self, image: str) -> None:
        """Starts an upgrade before Talos 1.13. The machine checks etcd, installs and reboots."""
        await self._call(methods.UPGRADE, image=image)

    async def install(self, image: str) -> None:
        """From Talos 1.13, installs a pulled image for the next boot, and checks nothing."""
        containerd = {"driver": _CRI_DRIVER, "namespace": _SYSTEM_NAMESPACE}
        replies = await self._call(
            methods.LIFECYCLE_UPGRADE, containerd=containerd, source={"image": image}
        )
        steps = [reply.progress for reply in replies]
        codes = [step.exit_code for step in steps if step.HasField("exit_code")]
        if codes != [0]:
            ending = f"exited with {codes[-1]}" if codes else "ended with no exit code"
            last = [f": {faults.quoted(step.message)}" for step in steps if step.message.strip()]
            seen = f"the installer {image} {ending}{''.join(last[-1:])}"
            raise Fault(Reason.UPGRADE_FAILED, seen, faults.see_log("machined", self.name))

    async def reboot(self) -> None:
        await self._call(methods.REBOOT)

    async def etcd_members(self) -> list[EtcdMember]:
        (reply,) = await self._call(methods.ETCD_MEMBERS, query_local=True)
        with self._reading("a list of etcd's members"):
            return [
                EtcdMember(m.id, m.hostname, urlsplit(m.peer_urls[0]).hostname or "", m.learner)
                for m in reply.answer.members
            ]

    async def etcd_status(self) -> EtcdStatus:
        (reply,) = await self._call(methods.ETCD_STATUS)
        s = reply.answer.status
        errors = tuple(map(faults.quoted, s.errors))
        return EtcdStatus(s.member, s.leader, s.raft_index, s.applied_index, errors, s.learner)

    async def forfeit_leadership(self) -> None:
        """Does nothing on a follower, and fails in a cluster of one."""
        await self._call(methods.ETCD_FORFEIT)

    async def kubeconfig(self) -> str:
        import tarfile  # only a drain needs it

        packed = b"".join(chunk.data for chunk in await self._call(methods.KUBECONFIG))
        # Talos does not finish the archive, so only its first file can be read.
        with self._reading("a kubeconfig", tarfile.TarError, zlib.error, RecursionError):
            archive = zlib.decompressobj(_GZIP).decompress(packed, MAX_REPLY_SIZE)
            with tarfile.open(None, "r:", io.BytesIO(archive)) as tar:
                file = tar.extractfile(next(iter(tar), "kubeconfig"))
                return file.read(MAX_REPLY_SIZE).decode() if file else ""

    async def _pull(self, method: TalosMethod, image: str, **fields: Any) -> None:
        with self._explained(method):
            try:
                await self._send(method, image=image, **fields)
                return
            except TimeoutError:
                cause = "timed out"
            except GRPCError as error:
                if error.status in (Status.PERMISSION_DENIED, Status.UNAVAILABLE):
                    raise
                cause = error.message or error.status.name
        raise faults.pull_fault(image, cause)

    async def _send(self, method: TalosMethod, **fields: Any) -> list[Any]:
        return await self._channel.call(method, self._node, **fields)

    async def _call(self, method: TalosMethod, **fields: Any) -> list[Any]:
        with self._explained(method):
            return await self._send(method, **fields)

    async def _find(self, method: TalosMethod, **fields: Any) -> list[Any] | None:
        with self._explained(method):
            try:
                return await self._send(method, **fields)
            except GRPCError as error:
                if error.status is Status.NOT_FOUND:
                    return None
                raise

    def _spec(self, resource: Any, type: str) -> Json:
        with self._reading(type):
            return _parsed(resource.spec.yaml, type)

    @contextmanager
    def _explained(self, method: TalosMethod, config: str = "") -> Iterator[None]:
        try:
            yield
        except GRPCError as error:
            raise faults.status_fault(error, method, self.name, self._talosconfig, config) from None
        except ReplyTooLarge as limit:
            seen = f"{self} sent a reply past the limit of {limit}"
            raise Fault(Reason.REJECTED, seen, "check what it was asked to read") from None
        # grpclib asserts that a message is whole.
        except (OSError, StreamTerminatedError, DecodeError, AssertionError) as error:
            raise faults.network_fault(error, self.host, self.port, self._talosconfig) from None

    @contextmanager
    def _reading(self, what: str, *errors: type[Exception]) -> Iterator[None]:
        errors += (ValueError, TypeError, LookupError, EOFError)
        try:
            yield
        except errors:
            seen = f"{self} sent {what} in a form that nodesmith cannot read"
            raise Fault(Reason.REJECTED, seen, "check that it runs Talos 1.11 to 1.14") from None
