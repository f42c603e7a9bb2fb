import asyncio

import pytest

from nodesmith.api.conditions import State, cause_of, condition, health, inputs
from nodesmith.api.core import Secret
from nodesmith.api.host import Host, HostStatus
from nodesmith.api.kinds import CONFIG_MAP, DISK, SECRET, TRUST_BUNDLE, Key, envelope
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.trustbundle import TrustBundle
from nodesmith.runtime.controller import Controller
from nodesmith.runtime.outcome import ready, stalled, waiting
from nodesmith.runtime.runtime import in_background
from nodesmith.runtime.status import next_status
from nodesmith.store.kube.errors import refusal
from tests.harness import Running, eventually, resource, running

HOST_A = resource("Host", "a", {"root": "/a"})
BUNDLE = resource("TrustBundle", "corp", {"sources": [{"inline": "one"}]})
COPY = Key(CONFIG_MAP, "default", "a")
FINE = ready(Reason.DELIVERED, "fine")


def secret(name, value="eA=="):
    return resource("Secret", name, data={"value": value})


def at_generation(obj, generation):
    return obj | {"metadata": obj["metadata"] | {"generation": generation}}


class Scripted(Controller):
    subject = Host
    inputs = (TRUST_BUNDLE, SECRET)
    outputs = (CONFIG_MAP,)

    def __init__(self, script):
        self.script, self.passes, self.forgotten = script, [], []

    async def reconcile(self, subject, run):
        self.passes.append(subject.name)
        return await self.script(subject, run)

    async def forget(self, key, run):
        self.forgotten.append(key.name)


async def copy_secret(host, run):
    source = await run.input(Secret, host.namespace, "source")
    if source is None:
        raise Fault(Reason.INPUT_MISSING, "it is missing", "create it")
    await run.apply(envelope(CONFIG_MAP, host.namespace, host.name) | {"data": source.data})
    return FINE


async def holds(store, key, data):
    async def check():
        return (await store.get(key) or {}).get("data") == data

    await eventually(check)


async def test_a_pass_is_woken_by_what_it_read_and_what_it_wrote(local_store):
    async with running(local_store, [Scripted(copy_secret)]) as world:
        await world.apply(HOST_A)
        await world.stalled(HOST_A, Reason.INPUT_MISSING)
        await world.apply(secret("source"))
        await world.ready(HOST_A)
        await world.apply(secret("source", "eQ=="))
        await holds(local_store, COPY, {"value": "eQ=="})
        await local_store.patch(COPY, {"data": {"value": "edited"}}, manager="someone")
        await holds(local_store, COPY, {"value": "eQ=="})
        await local_store.delete(COPY)
        await holds(local_store, COPY, {"value": "eQ=="})


async def test_a_restart_writes_nothing(local_store):
    await local_store.apply_all([HOST_A, secret("source")], manager="user")
    for expected in (["apply", "write_status"], []):
        async with running(local_store, [Scripted(copy_secret)]) as world:
            await world.idle()
        assert [verb for verb, _ in world.writes] == expected


async def test_only_secrets_in_use_are_kept_in_memory(local_store):
    controller = Scripted(copy_secret)
    async with running(local_store, [controller]) as world:
        await world.apply(HOST_A, secret("source"), secret("unrelated"))
        await world.ready(HOST_A)
        cached = world.runtime.cache.mirrors[SECRET].table.entries
        assert list(cached) == [("default", "source")]
        await local_store.delete(Key.of(HOST_A))
        await eventually(lambda: controller.forgotten == ["a"] and not cached)


async def test_an_inputs_content_wakes_and_is_recorded_but_its_status_is_not(local_store):
    async def read_bundle(host, run):
        await run.input(TrustBundle, "default", "corp")
        return FINE

    controller = Scripted(read_bundle)
    bundle, _ = await local_store.apply_all([BUNDLE, HOST_A], manager="user")
    async with running(local_store, [controller]) as world:
        first = inputs(await world.ready(HOST_A))
        await local_store.write_status(Key.of(bundle), {"a": 1}, uid=bundle["metadata"]["uid"])
        await world.idle()
        assert controller.passes == ["a"]
        await world.apply(resource("TrustBundle", "corp", {"sources": [{"inline": "two"}]}))
        await world.idle()
        second = inputs(await world.ready(HOST_A))
    assert list(first) == list(second) == ["TrustBundle/default/corp"]
    assert first != second


async def test_an_annotation_that_no_pass_reads_brings_none(local_store):
    async def read_all_hosts(host, run):
        await run.list(Host, spec_only=True)
        return FINE

    controller = Scripted(read_all_hosts)
    controller.unread_annotations = frozenset({"unread"})
    await local_store.apply(HOST_A, manager="user")
    async with running(local_store, [controller]) as world:
        await world.ready(HOST_A)
        for patch, passes in [
            ({"metadata": {"annotations": {"unread": "1"}}}, 1),
            ({"metadata": {"annotations": {"unread": "2", "other": "1"}}}, 2),
            ({"metadata": {"annotations": {"unread": None}}, "spec": {"root": "/b"}}, 3),
        ]:
            await local_store.patch(Key.of(HOST_A), patch, manager="user")
            await world.idle()
            assert len(controller.passes) == passes


async def test_edits_in_quick_succession_arrive_as_one(local_store):
    controller = Scripted(copy_secret)
    controller.settle = 1.0
    await local_store.apply_all([HOST_A, secret("source")], manager="user")
    async with running(local_store, [controller]) as world:
        await world.ready(HOST_A)
        await world.idle()
        world.writes.clear()
        for value in ("MQ==", "Mg==", "Mw=="):
            await world.apply(secret("source", value))
            await asyncio.sleep(0)
        await holds(local_store, COPY, {"value": "Mw=="})
    assert world.writes.count(("apply", COPY)) == 1


async def test_changes_gives_each_object_once(local_store):
    seen = []

    async def note_changes(host, run):
        seen.extend((key.name, bool(entry)) for key, entry in run.changes(TRUST_BUNDLE).items())
        return FINE

    await local_store.apply_all([BUNDLE, HOST_A], manager="user")
    async with running(local_store, [Scripted(note_changes)]) as world:
        await world.idle()
        await world.apply(resource("TrustBundle", "second", BUNDLE["spec"]))
        await world.idle()
        await local_store.delete(Key.of(BUNDLE))
        await world.idle()
    assert seen == [("corp", True), ("second", True), ("corp", False)]


async def test_an_invalid_subject_stalls_naming_the_field(local_store):
    async with running(local_store, [Scripted(copy_secret)]) as world:
        await world.apply(resource("Host", "a", {"root": 7}))
        assert "spec.root" in health(await world.stalled(HOST_A, Reason.INVALID_CONFIG)).message


async def test_two_invalid_fields_are_both_seen_and_neither_is_the_fix(local_store):
    async with running(local_store, [Scripted(copy_secret)]) as world:
        await world.apply(resource("Host", "a", {"root": 7, "onDrift": "Shrug"}))
        cause = cause_of(await world.stalled(HOST_A, Reason.INVALID_CONFIG))
    assert all(part in cause.seen for part in (". Also, spec.", "spec.root", "spec.onDrift"))
    assert cause.fix == "correct that and apply it again"


async def test_the_fix_of_a_refusal_reaches_the_cause(local_store):
    async def refused(host, run):
        raise refusal(403, {"message": 'User "a" cannot get pods'}, "GET /")

    async with running(local_store, [Scripted(refused)]) as world:
        await world.apply(HOST_A)
        cause = cause_of(await world.stalled(HOST_A, Reason.REJECTED))
    assert (cause.seen, cause.fix) == (
        'User "a" cannot get pods',
        "ask for an RBAC role that grants it",
    )


async def test_a_bug_stalls_one_object_without_its_text_and_is_retried(local_store):
    async def undeclared_read(host, run):
        if host.name == "a":
            await run.get_raw(Key(DISK, "default", "hunter2"))
        return FINE

    controller, host_b = Scripted(undeclared_read), resource("Host", "b", {})
    world = Running(local_store, [controller], {})
    async with in_background(world.runtime.run()):
        await world.apply(HOST_A, host_b)
        await world.ready(host_b)
        stuck = await world.stalled(HOST_A, Reason.INTERNAL_ERROR)
        await eventually(lambda: controller.passes.count("a") > 2)
    assert "inputs" not in health(stuck).message


def test_status_has_one_of_reconciling_and_stalled_listed_before_ready():
    host = at_generation(HOST_A, 3)
    for outcome, types in [
        (waiting(Reason.ROLLING_OUT, "soon"), ["Reconciling", "Ready"]),
        (stalled(Reason.DRIFTED, "fix it"), ["Stalled", "Ready"]),
        (FINE, ["Ready"]),
    ]:
        host["status"] = next_status(host, outcome, {}, 0)
        assert [found["type"] for found in host["status"]["conditions"]] == types
        assert health(host).state is outcome.state
    assert health(at_generation(host, 4)).state is State.WAITING


async def test_a_ready_that_was_withdrawn_counts_from_the_change_even_after_an_edit(local_store):
    now, during = [0], []

    async def change_target(host, run):
        await run.withdraw_ready(host, waiting(Reason.ROLLING_OUT, "starting"))
        stored = await local_store.get(host.key)
        during.append((condition(stored, "Ready").get("status"), run.ready_since(host.key)))
        return FINE

    async with running(local_store, [Scripted(change_target)], clock=lambda: now[0]) as world:
        await world.apply(HOST_A)
        await world.ready(HOST_A)
        now[0] = 60
        await world.apply(resource("Host", "a", {"root": "/b"}))
        host = await world.ready(HOST_A)
    assert during[:2] == [(None, None), ("False", None)]
    assert condition(host, "Ready")["lastTransitionTime"] == "1970-01-01T00:01:00Z"


def test_a_new_message_keeps_the_transition_time_and_the_fields():
    host = at_generation(HOST_A, 1)
    host["status"] = next_status(
        host, stalled(Reason.DRIFTED, "a", status=HostStatus(revision="r")), {}, 0
    )
    host["status"] = next_status(host, stalled(Reason.DRIFTED, "b"), {}, 1000)
    assert condition(host, "Ready")["lastTransitionTime"] == "1970-01-01T00:00:00Z"
    assert host["status"]["revision"] == "r"


@pytest.mark.parametrize(
    "secret_text", ["https://u:hunter2@a.test/x", "https://a.test/x?k=hunter2"]
)
def test_a_message_is_redacted_printable_and_keeps_its_fix(secret_text):
    host = at_generation(HOST_A, 1)
    outcome = stalled(Reason.NOT_FOUND, f"{secret_text} \x1b[2J{'x' * 9000}; the fix")
    message = next_status(host, outcome, {}, 0)["conditions"][0]["message"]
    assert "hunter2" not in message and "\x1b" not in message
    assert len(message) <= 2000 and message.endswith("; the fix")
