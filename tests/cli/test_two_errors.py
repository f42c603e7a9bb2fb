"""`why` keeps two errors apart, and never shows a part of one as the fix."""

from asyncio import to_thread

from tests.explain.commands import data, run, write
from tests.pools.clusterapi.samples import layer, pool


def test_two_errors_in_a_talos_patch_each_have_a_fix_that_ends_it(tmp_path):
    state = "--state", tmp_path / "state"
    image = {"factory": {"imageFactoryURL": "https://127.0.0.1:1", "version": "v1.12.6"}}

    def apply(role, server):
        patch = f"machine: {{type: {role}, network: {{nameservers: [{server}]}}}}"
        objects = layer(talosPatches=[patch]), pool(osImage=image, join={"generate": {}})
        run("apply", "-f", write(tmp_path / "site", *objects), *state, expect=None)
        causes = data("why", "nodepool/md0", *state, expect=None)["causes"]
        return [(one["cause"], one["fix"]) for one in causes if one["reason"] == "InvalidConfig"]

    role, server = (
        f"machineconfig/10-corp, talosPatches[0]: machine.{field} is not valid"
        for field in ("type", "network.nameservers.0")
    )
    worker, address = "it must be worker: a pool holds workers", "it must be an IP address"
    assert apply("boss", "nowhere") == [
        (f"2 problems: (1) {role} (2) {server}", f"(1) {worker} (2) {address}")
    ]
    assert apply("worker", "nowhere") == [(server, address)]
    assert apply("boss", "192.0.2.53") == [(role, worker)]
    assert apply("worker", "192.0.2.53") == []


async def test_two_invalid_fields_of_a_stored_object_are_both_in_the_cause(local_store):
    await local_store.apply(layer(nameservers=["one", "two"]), manager="kubectl")
    state = "--state", local_store.directory
    await to_thread(run, "wait", *state, expect=1)
    (found,) = (await to_thread(data, "why", *state, expect=1))["causes"]
    for value in ("'one'", "'two'"):
        assert f"{value} is not an IP address" in found["cause"]
    assert found["fix"] == "correct that and apply it again"
