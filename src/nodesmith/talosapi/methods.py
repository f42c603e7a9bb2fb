"""The methods that nodesmith calls, each with the fields that it uses, and its deadline.

A message is written as `{name: (number, type)}`. A type is a scalar, another message, or a list of
one type for a repeated field. Protobuf skips the fields that are left out here.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as FieldProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from nodesmith.api.reasons import Reason

MessageFields = dict[str, tuple[int, Any]]

_SCALARS = {
    bool: FieldProto.TYPE_BOOL,
    bytes: FieldProto.TYPE_BYTES,
    int: FieldProto.TYPE_UINT64,  # enums and narrower integers are sent the same way
    str: FieldProto.TYPE_STRING,
}


@dataclass(frozen=True)
class TalosMethod:
    path: str
    sent: MessageFields
    received: MessageFields
    seconds: float = 10
    silent_seconds: float | None = None  # how long the first reply of a stream may take
    reason: Reason = Reason.REJECTED  # for an error that has no cause of its own

    @cached_property
    def request(self) -> Any:
        return _message_class(self.sent)

    @cached_property
    def reply(self) -> Any:
        return _message_class(self.received)


def _message_class(fields: MessageFields) -> Any:
    # In proto2, a field that was sent as zero can be told from one that was not sent.
    file = FileDescriptorProto(name="talos", syntax="proto2")
    _describe(file.message_type.add(name="Message"), fields)
    pool = DescriptorPool()
    pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName("Message"))


def _describe(message: DescriptorProto, fields: MessageFields) -> None:
    for name, (number, kind) in fields.items():
        field = message.field.add(name=name, number=number, label=FieldProto.LABEL_OPTIONAL)
        if isinstance(kind, list):
            field.label, (kind,) = FieldProto.LABEL_REPEATED, kind
        if isinstance(kind, dict):
            field.type, field.type_name = FieldProto.TYPE_MESSAGE, name.title()
            _describe(message.nested_type.add(name=field.type_name), kind)
        else:
            field.type = _SCALARS[kind]


def _answer(**fields: tuple[int, Any]) -> MessageFields:
    """A unary reply holds one message for each machine asked, and nodesmith asks only one."""
    return {"answer": (1, fields)}


_MACHINE = "/machine.MachineService/"
_STATE = "/cosi.resource.State/"
_CHUNK: MessageFields = {"data": (2, bytes)}
_CONTAINERD = (1, {"driver": (1, int), "namespace": (2, int)})
_KIND: MessageFields = {"namespace": (1, str), "type": (2, str)}
_METADATA = (1, {"id": (3, str)})
_RESOURCE: MessageFields = {
    "resource": (1, {"metadata": _METADATA, "spec": (2, {"yaml": (2, str)})})
}
_MEMBER = {"id": (2, int), "hostname": (3, str), "peer_urls": (4, [str]), "learner": (6, bool)}
_MEMBER_STATUS = {
    "leader": (4, int),
    "raft_index": (5, int),
    "applied_index": (7, int),
    "errors": (8, [str]),
    "learner": (9, bool),
    "member": (10, int),
}
_HEALTH = {"unknown": (1, bool), "healthy": (2, bool)}

# This is the first call on a connection, so its deadline covers dialling and the handshake.
VERSION = TalosMethod(
    _MACHINE + "Version",
    {},
    _answer(version=(2, {"tag": (1, str)}), features=(4, {"rbac": (1, bool)})),
    seconds=4,
)
GET = TalosMethod(_STATE + "Get", _KIND | {"id": (3, str)}, _RESOURCE)
LIST = TalosMethod(_STATE + "List", _KIND, _RESOURCE)
# A config's YAML form changed in Talos 1.12. Its binary form holds the applied bytes in all.
GET_CONFIG = TalosMethod(
    GET.path, GET.sent, {"resource": (1, {"spec": (2, {"binary": (1, {"text": (1, bytes)})})})}
)
READ = TalosMethod(_MACHINE + "Read", {"path": (1, str)}, _CHUNK)
LOGS = TalosMethod(
    _MACHINE + "Logs", {"namespace": (1, str), "id": (2, str), "tail_lines": (5, int)}, _CHUNK
)
KUBECONFIG = TalosMethod(_MACHINE + "Kubeconfig", {}, _CHUNK)
SERVICE_LIST = TalosMethod(
    _MACHINE + "ServiceList",
    {},
    _answer(services=(2, [{"id": (1, str), "state": (2, str), "health": (4, _HEALTH)}])),
)
APPLY = TalosMethod(
    _MACHINE + "ApplyConfiguration",
    {
        "data": (1, bytes),
        "mode": (4, int),
        "dry_run": (5, bool),
        "trial": (6, {"seconds": (1, int)}),
    },
    {},  # the reply's diff holds secrets
    seconds=20,
)
REBOOT = TalosMethod(_MACHINE + "Reboot", {}, {})

# Talos retries a failing pull for 20 minutes and says nothing, so only a deadline ends it.
IMAGE_PULL = TalosMethod(
    _MACHINE + "ImagePull",
    {"namespace": (1, int), "image": (2, str)},
    {},
    seconds=300,
    reason=Reason.UPGRADE_FAILED,
)
UPGRADE = TalosMethod(
    _MACHINE + "Upgrade", {"image": (1, str)}, {}, seconds=600, reason=Reason.UPGRADE_FAILED
)
LIFECYCLE_PULL = TalosMethod(
    "/machine.ImageService/Pull",
    {"containerd": _CONTAINERD, "image": (3, str)},
    {"name": (1, str)},
    seconds=900,
    silent_seconds=60,
    reason=Reason.UPGRADE_FAILED,
)
LIFECYCLE_UPGRADE = TalosMethod(
    "/machine.LifecycleService/Upgrade",
    {"containerd": _CONTAINERD, "source": (2, {"image": (1, str)})},
    {"progress": (1, {"message": (1, str), "exit_code": (2, int)})},
    seconds=900,
    reason=Reason.UPGRADE_FAILED,
)

ETCD_MEMBERS = TalosMethod(
    _MACHINE + "EtcdMemberList",
    {"query_local": (1, bool)},
    _answer(members=(3, [_MEMBER])),
    reason=Reason.ETCD_UNSAFE,
)
ETCD_STATUS = TalosMethod(
    _MACHINE + "EtcdStatus", {}, _answer(status=(2, _MEMBER_STATUS)), reason=Reason.ETCD_UNSAFE
)
ETCD_FORFEIT = TalosMethod(
    _MACHINE + "EtcdForfeitLeadership", {}, {}, seconds=20, reason=Reason.ETCD_UNSAFE
)
