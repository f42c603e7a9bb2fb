"""A machine's apid, below gRPC: it checks roles, forwards, and logs each call."""

import asyncio
import inspect
from dataclasses import dataclass, field
from functools import partial

from grpclib import GRPCError, Status

from tests.lab.talos import config, etcd  # noqa: F401 (etcd registers its calls)
from tests.lab.talos.calls import ADMIN, METHODS, READER, ROLES
from tests.lab.talos.wire import decode


@dataclass
class LabCall:
    machine: str
    method: str
    request: dict = field(repr=False)
    role: str | None
    changes: bool
    error: str | None = None

    @property
    def step(self) -> str:
        """Such as "Reboot", or "ApplyConfiguration TRY"."""
        applies = self.method == "ApplyConfiguration"
        return f"{self.method} {self.request['mode']}" if applies else self.method


class Apid:
    def __init__(self, machine):
        self._machine, self._cluster = machine, machine.cluster

    def follow(self):
        """Is called whenever the machine has changed."""

    async def reply(self, path, data, roles, node=None, nodes=None) -> list[dict]:
        """Gives the messages that answer a request from a client with those roles."""
        method, wrapped = METHODS[path], path.startswith("/machine.MachineService/")
        answer = partial(self._answer, method, decode(data, method.request), roles)
        if nodes and not wrapped:
            message = f"one-2-many proxying is not supported for method {path}"
            raise GRPCError(Status.INVALID_ARGUMENT, message)
        replies = await (self._fan_out(nodes, answer) if nodes else answer(node))
        return [{1: replies}] if wrapped and not method.streams else replies

    async def _fan_out(self, nodes, answer):
        """Each machine's failure is hidden in a reply that succeeds."""
        replies = []
        for node in nodes:
            if self._is_local(node) and not self._machine.control_plane and len(nodes) == 1:
                return await answer(None)
            self._require_forwarding()
            try:
                replies += [{1: {1: node}, **reply} for reply in await answer(node)]
            except GRPCError as error:
                status = {1: error.status.value, 2: error.message}
                replies.append({1: {1: node, 2: error.message, 3: status}})
        return replies

    async def _answer(self, method, request, roles, node):
        machine = self._target(node)
        changes = method.changes and not request.get("dry_run")
        call = LabCall(machine.name, method.name, request, _role(machine, roles), changes)
        await _run_hook(self._cluster.before, call)
        self._cluster.calls.append(call)
        try:
            _admit(machine, method, call.role)
            # A call that has begun is carried out, even if its client dies.
            work = method.handle(machine, call)
            if changes and "Pull" not in method.name:
                work = asyncio.shield(self._cluster.spawn(work))
            reply = await work
        except GRPCError as error:
            call.error = error.status.name
            raise
        finally:
            await _run_hook(self._cluster.after, call)
        return reply if method.streams else [reply]

    def _is_local(self, node):
        return node in (self._machine.host, self._machine.name)

    def _require_forwarding(self):
        if not self._machine.control_plane:
            raise GRPCError(Status.PERMISSION_DENIED, "no request forwarding")

    def _target(self, node):
        """apid adds the port itself, so an address that has one is never reached."""
        if not node or self._is_local(node):
            return self._machine
        self._require_forwarding()
        for other in self._cluster.machines.values():
            answers = other.reachable and not (other.silent or other.maintenance)
            if node in (other.host, other.name) and answers and self._machine.reachable:
                return other
        message = f"Error while dialing: dial tcp {node}:50000: connect: connection refused"
        raise GRPCError(Status.UNAVAILABLE, f'connection error: desc = "transport: {message}"')


def _role(machine, roles):
    if machine.maintenance:
        return READER
    rbac = config.dig(config.legacy(machine.active), "machine.features.rbac")
    if machine.release < (1, 12) and not rbac:
        return ADMIN
    return next((role for role in reversed(ROLES) if role in roles), None)


def _admit(machine, method, role):
    if machine.release < method.since:
        service = method.name.partition("/")[0]
        raise GRPCError(Status.UNIMPLEMENTED, f"unknown service machine.{service}")
    if machine.maintenance and machine.release < (1, 13) and not method.name.startswith("State/"):
        raise GRPCError(Status.UNIMPLEMENTED, "API is not implemented in maintenance mode")
    if role not in ROLES[ROLES.index(method.role) :]:
        raise GRPCError(Status.PERMISSION_DENIED, "not authorized")
    if method.control_plane and not machine.control_plane:
        message = f"{method.name} is only available on control plane nodes"
        raise GRPCError(Status.UNIMPLEMENTED, message)


async def _run_hook(hook, call):
    if hook and inspect.isawaitable(result := hook(call)):
        await result
