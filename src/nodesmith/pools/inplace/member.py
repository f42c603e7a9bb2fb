"""Reads a Host's place in a rollout from the object, and spells the patches that move it on."""

from collections.abc import Mapping
from dataclasses import replace

from nodesmith.api.base import Foreign
from nodesmith.api.conditions import cause_of, condition
from nodesmith.api.hints import hint
from nodesmith.api.kinds import HOST, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rollout import (
    AWAITED_POOL,
    CHANGING_SINCE,
    DRAIN_BLOCKED,
    DRAIN_FIX,
    DRAIN_SEEN,
    DRAINED_FOR,
    EARLIER_REVISIONS,
    NEXT_REVISION,
)
from nodesmith.api.taloshosts import CONTROL_PLANE, talos_role
from nodesmith.formats.duration import format_time, parse_time
from nodesmith.pools.rollout.members import Member, MemberState

_UNBLOCKED = dict.fromkeys((DRAIN_BLOCKED, DRAIN_SEEN, DRAIN_FIX))
_AROUND_THE_HOST = (
    Reason.NODE_NOT_READY,
    Reason.DRAIN_BLOCKED,
    Reason.ETCD_UNSAFE,
    Reason.VERSION_SKEW,
)


class HostHead(Foreign):
    """A Host without its evidence, which would be most of the operator's memory once parsed."""

    KIND = HOST


def in_rollout(host: Json) -> bool:
    return NEXT_REVISION in _annotations(host)


def course_of(host: Json) -> tuple[str, str]:
    """A member's `desired` and `target`, which are far cheaper to read than its state."""
    desired = _desired(host)
    return desired, _annotations(host).get(NEXT_REVISION, desired)


def revisions_of(host: Json) -> set[str]:
    """A member's `revisions`, likewise."""
    given = _annotations(host).get(EARLIER_REVISIONS, "").split() if in_rollout(host) else ()
    return {_reported(host), *course_of(host), *given} - {""}


def member_of(host: Json, *, node_ready: bool = True) -> Member:
    member = _at_rest(host, node_ready)
    if not in_rollout(host):
        return member
    annotations = _annotations(host)
    target, earlier = annotations[NEXT_REVISION], annotations.get(EARLIER_REVISIONS, "").split()
    state, fault = MemberState.CHANGING, member.fault
    if blocked := annotations.get(DRAIN_BLOCKED):
        seen, fix = annotations.get(DRAIN_SEEN, blocked), annotations.get(DRAIN_FIX, "")
        state, fault = MemberState.HELD, Fault(Reason.DRAIN_BLOCKED, seen, fix)
    elif fault and (
        _holds_up(fault) or (is_silent(host) and fault.reason is not Reason.NOT_RECONCILED)
    ):
        state = MemberState.HELD
    elif target != member.desired:
        fault = _under_way("it gets the revision once any drain is done")
    elif fault is None:
        fault = _under_way("it is being put back in service")
    elif member.state is MemberState.FAILED:
        state = MemberState.FAILED
    else:
        fault = fault.but(reason=Reason.ROLLING_OUT, waiting=True)
    return replace(
        member,
        state=state,
        target=target,
        earlier=tuple(earlier),
        since=_time(annotations.get(CHANGING_SINCE)),
        fault=fault and fault.about(Key.of(host)),
    )


def has_arrived(host: Json, *, node_ready: bool) -> bool:
    """Whether it is healthy on the revision that it was given."""
    return _state_at_rest(host, node_ready)[0] is MemberState.AVAILABLE


def admission(host: Json, revision: str, now: float) -> Json:
    marks = {NEXT_REVISION: revision, CHANGING_SINCE: format_time(now), **_UNBLOCKED}
    return _marking(host, marks)


def awaiting(host: Json, pool: str | None) -> Json:
    """Tells its agent that a pool owes it a revision, or that none does."""
    return _marking(host, {AWAITED_POOL: pool and f"{host['metadata']['namespace']}/{pool}"})


def blockage(host: Json, fault: Fault | None) -> Json:
    if fault is None:
        return _marking(host, _UNBLOCKED)
    parts = {DRAIN_BLOCKED: fault.message, DRAIN_SEEN: fault.seen, DRAIN_FIX: fault.fix}
    return _marking(host, parts)


def asks_for_drain(host: Json) -> bool:
    """Whether its agent waits for a drain that only the host could tell the need of."""
    fault = cause_of(host) if in_rollout(host) else None
    asks = fault is not None and fault.reason is Reason.DRAIN_NEEDED and fault.waiting
    return asks and _annotations(host).get(DRAINED_FOR) != _desired(host)


def drained(host: Json) -> Json:
    return _marking(host, {DRAINED_FOR: _desired(host), **_UNBLOCKED})


def delivery(host: Json) -> Json:
    desired, target = course_of(host)
    unreported = {desired} - {_reported(host), ""}
    given = _annotations(host).get(EARLIER_REVISIONS, "").split()
    earlier = " ".join(sorted(unreported.union(given))) or None
    marking = _marking(host, {**_UNBLOCKED, EARLIER_REVISIONS: earlier, AWAITED_POOL: None})
    return marking | {"spec": {"desiredRevision": target}}


def withdrawal(host: Json) -> Json:
    """Heads it for the revision that it has, so that it leaves the rollout once it is healthy."""
    if desired := _desired(host):
        return _marking(host, {NEXT_REVISION: desired, **_UNBLOCKED})
    return release(host)


def release(host: Json) -> Json:
    marks = (NEXT_REVISION, CHANGING_SINCE, EARLIER_REVISIONS, DRAINED_FOR, *_UNBLOCKED)
    return _marking(host, dict.fromkeys(marks))


def _at_rest(host: Json, node_ready: bool) -> Member:
    """Reads a host as if it were in no rollout."""
    (state, fault), desired = _state_at_rest(host, node_ready), _desired(host)
    if fault:
        key = Key.of(host)
        # An agent of release 0.1.0 reports no parts, and may open its message with the host's name.
        seen = fault.but(fix="").message.removeprefix(f"{key}: ")
        fault = fault.but(seen=seen, subject=key)
    name = host["metadata"]["name"]
    since = _time(condition(host, "Ready").get("lastTransitionTime"))
    return Member(
        name,
        state,
        _reported(host),
        desired,
        desired,
        fault=fault,
        healthy_since=since,
        in_etcd=talos_role(host) == CONTROL_PLANE,
    )


def _state_at_rest(host: Json, node_ready: bool) -> tuple[MemberState, Fault | None]:
    state, fault = MemberState.UNREADY, cause_of(host)
    if fault and is_silent(host):
        # That is true of a newer spec as well.
        judged = host["metadata"] | {"generation": host["status"].get("observedGeneration")}
        silence = cause_of(host | {"metadata": judged}) or fault
        state, fault = MemberState.SILENT, silence.but(waiting=fault.waiting)
    elif (fault and fault.reason is Reason.NOT_RECONCILED) or _was_released(host):
        state, fault = MemberState.SILENT, _under_way("it has not reported yet")
    elif fault and fault.reason is not Reason.UNASSIGNED:
        state = MemberState.UNREADY if fault.waiting else MemberState.FAILED
    elif _desired(host) not in ("", _reported(host)):
        fault = _under_way("it has another revision")
    elif not node_ready:
        node = f"node/{host['metadata']['name']}"
        fix = hint("see {}, and the kubelet's log", "kubectl", "describe", node)
        fault = Fault(Reason.NODE_NOT_READY, "its Node is not Ready", fix, waiting=True)
    else:
        state, fault = MemberState.AVAILABLE, None  # one that only lacks a revision is healthy
    return state, fault


def is_silent(host: Json) -> bool:
    """Whether its agent has stopped, or it is a Talos machine that cannot be read."""
    ready = condition(host, "Ready")
    return ready.get("reason") == Reason.AGENT_SILENT or ready.get("status") == "Unknown"


def _was_released(host: Json) -> bool:
    """Whether it is Ready only for having no pool, which says nothing of the revision it keeps."""
    ready = condition(host, "Ready") if _desired(host) else {}
    return (ready.get("status"), ready.get("reason")) == ("True", Reason.UNASSIGNED)


def _holds_up(fault: Fault) -> bool:
    return fault.waiting and fault.reason in _AROUND_THE_HOST


def _under_way(seen: str) -> Fault:
    return Fault(Reason.ROLLING_OUT, seen, waiting=True)


def _marking(host: Json, annotations: Mapping[str, str | None]) -> Json:
    """Makes a patch that holds only if the host is unchanged, since two controllers move it."""
    version = host["metadata"]["resourceVersion"]
    return {"metadata": {"resourceVersion": version, "annotations": annotations}}


def _annotations(host: Json) -> dict[str, str]:
    return host["metadata"].get("annotations") or {}


def _desired(host: Json) -> str:
    return (host.get("spec") or {}).get("desiredRevision") or ""


def _reported(host: Json) -> str:
    revision: str = (host.get("status") or {}).get("revision", "")
    return revision


def _time(text: str | None) -> float:
    try:
        return parse_time(text or "")
    except ValueError:  # edited by hand; it counts as long ago
        return 0.0
