import asyncio
import socket
import time
from dataclasses import replace

import pytest
import yaml
from grpclib import GRPCError, Status
from grpclib.protocol import Buffer

from nodesmith.api.reasons import Fault, Reason
from nodesmith.talosapi import channel, methods
from nodesmith.talosapi.machine import ApplyMode, EtcdMember, connect
from nodesmith.talosapi.talosconfig import Talosconfig
from tests.lab.talos import Disconnect, TalosCluster

VERSIONS = ["v1.11.6", "v1.12.6", "v1.13.6", "v1.14.0"]
INSTALLER = "ghcr.io/siderolabs/installer:v1.13.9"
SECRET = "hunter2-of-the-proxy"


@pytest.fixture
def talos():
    with TalosCluster() as cluster:
        yield cluster


def to(lab, address=None, **options):
    talosconfig = Talosconfig.parse(lab.cluster.talosconfig(**options), "prod.yaml")
    return connect(talosconfig, address or lab.address)


async def fault_of(call):
    with pytest.raises(Fault) as caught:
        await call
    return caught.value


async def refusal(lab, address=None, **options):
    return await fault_of(to(lab, address, **options).__aenter__())


def edited(lab, **fields):
    first, *rest = yaml.safe_load_all(lab.active)
    first["machine"] |= fields
    return yaml.safe_dump_all([first, *rest])


def shorten(monkeypatch, name, **deadlines):
    monkeypatch.setattr(methods, name, replace(getattr(methods, name), **deadlines))


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_machine_is_read_and_nothing_changes(talos, version):
    lab = talos.add("worker-1", version=version, failing={"kubelet"})
    async with to(lab) as machine:
        assert await machine.version() == version
        assert await machine.config("v1alpha1") == lab.active
        assert await machine.config("persistent") is None
        assert await machine.read("/proc/sys/kernel/random/boot_id") == f"{lab.boot_id}\n".encode()
        assert await machine.read("/proc/modules") == b""
        assert await machine.read("/etc/none") is None
        kind = "k8s", "Nodenames.kubernetes.talos.dev"
        assert (await machine.resource(*kind, "nodename"))["nodename"] == "worker-1"
        assert await machine.resource(*kind, "none") is None
        assert list(await machine.resources(*kind)) == ["nodename"]
        services = await machine.services()
    assert (services["apid"], services["dashboard"], services["kubelet"]) == (True, True, False)
    assert talos.changes == []


@pytest.mark.parametrize(
    ("options", "reason", "words"),
    [
        ({"expired": True}, Reason.TALOSCONFIG_EXPIRED, "in prod.yaml expired on 20"),
        ({"foreign": "ca"}, Reason.UNKNOWN_AUTHORITY, "not signed by the CA in prod.yaml"),
        ({"foreign": "both"}, Reason.UNKNOWN_AUTHORITY, "not signed by the CA in prod.yaml"),
        ({"foreign": "client"}, Reason.UNAUTHORIZED, "does not accept the client certificate"),
        ({"role": "os:reader"}, Reason.ROLE_TOO_WEAK, "has the role os:reader"),
        ({"role": "os:operator"}, Reason.ROLE_TOO_WEAK, "needs os:admin"),
        ({"role": "os:etcd:backup"}, Reason.ROLE_TOO_WEAK, "has the role os:etcd:backup"),
    ],
)
async def test_each_fault_of_a_talosconfig_has_its_own_cause(talos, options, reason, words):
    fault = await refusal(talos.add("worker-1"), **options)
    assert (fault.reason, fault.waiting) == (reason, False)
    assert words in fault.seen and fault.fix


async def test_a_certificate_that_only_the_machine_finds_expired_blames_the_clocks(
    talos, monkeypatch
):
    monkeypatch.setattr(Talosconfig, "check_expiry", lambda _: None)
    fault = await refusal(talos.add("worker-1"), expired=True)
    assert fault.reason is Reason.TALOSCONFIG_EXPIRED and "clock" in fault.fix


async def test_a_machine_in_maintenance_mode_is_named_and_gets_no_call(talos):
    fault = await refusal(talos.add("worker-1", maintenance=True))
    assert fault.reason is Reason.MAINTENANCE_MODE
    assert talos.calls == []


async def test_a_name_that_the_certificate_lacks_points_to_cert_sans(talos, monkeypatch):
    lab, resolve = talos.add("worker-1"), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve(lab.host, *rest))
    fault = await refusal(lab, f"other.example:{talos.port}")
    assert fault.reason is Reason.NAME_MISMATCH
    assert lab.host in fault.seen and "certSANs" in fault.fix


async def test_a_dead_or_silent_machine_is_a_failed_connection(talos, monkeypatch):
    shorten(monkeypatch, "VERSION", seconds=0.3)
    dead, silent = talos.add("dead"), talos.add("silent", silent=True)
    dead.power_off()
    for lab, words in ((dead, "connection refused"), (silent, "timed out")):
        fault = await refusal(lab)
        assert (fault.reason, fault.waiting) == (Reason.CONNECTION_FAILED, True)
        assert fault.seen == f"cannot reach {lab.address}: {words}"


async def test_a_port_that_does_not_speak_tls_is_named(talos):
    async def answer(_, writer):
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        fault = await refusal(talos.add("worker-1"), address)
    assert fault.message == (
        f"{address} does not speak TLS; check that this is the port of the Talos API"
    )


@pytest.mark.parametrize("address", ["a:b", "a:70000", ":1", "[::1", "a..b"])
async def test_what_is_no_address_is_refused(talos, address):
    fault = await fault_of(
        connect(Talosconfig.parse(talos.talosconfig(), "prod.yaml"), address).__aenter__()
    )
    assert fault.reason is Reason.INVALID_CONFIG


async def test_a_call_that_hangs_meets_its_deadline(talos, monkeypatch):
    shorten(monkeypatch, "READ", seconds=0.2)
    async with to(talos.add("worker-1")) as machine:
        talos.before = lambda _: asyncio.sleep(60)
        assert (await fault_of(machine.read("/etc/hosts"))).reason is Reason.CONNECTION_FAILED


async def test_a_machine_is_not_blamed_for_the_time_that_this_process_was_busy(talos, monkeypatch):
    shorten(monkeypatch, "READ", seconds=1)
    async with to(talos.add("worker-1")) as machine:
        asyncio.get_running_loop().call_soon(time.sleep, 1.1)
        assert await machine.read("/etc/hosts")


async def test_a_lost_connection_is_not_made_again(talos):
    def drop(_):
        talos.before = None
        raise Disconnect

    async with to(talos.add("worker-1")) as machine:
        talos.before = drop
        for _ in range(2):
            assert (await fault_of(machine.services())).reason is Reason.CONNECTION_FAILED


async def test_a_reply_past_the_limit_is_refused_before_it_is_read(talos, monkeypatch):
    async with to(talos.add("worker-1")) as machine:
        monkeypatch.setattr(channel, "MAX_REPLY_SIZE", 10)
        sizes, read = [], Buffer.read
        monkeypatch.setattr(Buffer, "read", lambda self, n: sizes.append(n) or read(self, n))
        assert "past the limit" in (await fault_of(machine.read("/etc/os-release"))).seen
        assert sizes[-1] == 5  # the header of a message


async def test_an_unknown_type_is_no_weak_role(talos):
    async with to(talos.add("worker-1")) as machine:
        fault = await fault_of(machine.resources("runtime", "Nothings.talos.dev"))
    assert fault.reason is Reason.REJECTED and "Nothings" in fault.seen


async def test_each_mode_applies_as_it_says_and_a_check_leaves_a_trial_running(talos):
    lab = talos.add("worker-1")
    base, live, at_boot = (
        lab.active,
        edited(lab, nodeLabels={"a": "b"}),
        edited(lab, env={"a": "b"}),
    )
    async with to(lab) as machine:
        await machine.apply(live, ApplyMode.TRY, trial_seconds=90)
        assert talos.changes[0].request["timeout"]["seconds"] == 90
        assert (await machine.check(live), await machine.check(at_boot)) == (True, False)
        assert (lab.active, lab.saved, lab.on_trial) == (live, base, True)
        await machine.apply(live, ApplyMode.NO_REBOOT)
        assert (lab.saved, lab.on_trial) == (live, False)
        await machine.apply(at_boot, ApplyMode.STAGED)
        assert [await machine.config(id) for id in ("v1alpha1", "persistent")] == [live, at_boot]


async def test_the_diff_of_a_change_that_needs_a_reboot_may_be_large_and_is_never_shown(talos):
    lab, talos.validates = talos.add("worker-1"), False
    text = edited(lab, files=[{"path": "/var/a", "op": "create", "content": SECRET * 3300}])
    async with to(lab) as machine:
        fault = await fault_of(machine.apply(text, ApplyMode.NO_REBOOT))
    assert fault.seen == f"{lab.host} cannot take this config without a reboot"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"registries": {"config": {"r.example": {"auth": {"pasword": SECRET}}}}}, "pasword"),
        ({"registries": {"config": {"r.example": {"auth": {"pasword": "hunt"}}}}}, "pasword"),
        ({"env": SECRET}, "cannot"),
        (
            {"network": {"interfaces": [{"interface": "a", "addresses": [SECRET]}]}},
            "failed to parse IP",
        ),
    ],
)
async def test_an_invalid_config_is_explained_without_its_values(talos, fields, named):
    lab = talos.add("worker-1")
    async with to(lab) as machine:
        fault = await fault_of(machine.check(edited(lab, **fields)))
    assert fault.reason is Reason.INVALID_CONFIG
    assert named in fault.seen and "hunt" not in fault.message


async def test_another_apply_in_progress_is_waited_for(talos):
    lab = talos.add("worker-1", applying=True)
    async with to(lab) as machine:
        fault = await fault_of(machine.apply(lab.active, ApplyMode.NO_REBOOT))
    assert (fault.reason, fault.waiting) == (Reason.REJECTED, True)


@pytest.mark.parametrize("lifecycle", [False, True])
async def test_a_pull_goes_to_its_namespace_or_names_the_image(talos, monkeypatch, lifecycle):
    lab = talos.add("worker-1")
    talos.missing_images, talos.hanging_images = {"missing"}, {"hanging"}
    async with to(lab) as machine:
        await machine.pull("a:1", lifecycle=lifecycle)
        await machine.pull("b:1", lifecycle=lifecycle, cri=True)
        missing = await fault_of(machine.pull("missing:1", lifecycle=lifecycle))
        shorten(monkeypatch, "IMAGE_PULL", seconds=0.2)
        shorten(monkeypatch, "LIFECYCLE_PULL", silent_seconds=0.2)
        hanging = await fault_of(machine.pull("hanging:1", lifecycle=lifecycle))
    assert lab.images == {("cri", "system", "a:1"), ("cri", "cri", "b:1")}
    assert {missing.reason, hanging.reason} == {Reason.UPGRADE_FAILED}
    assert missing.seen.startswith("cannot pull missing:1: ") and "not found" in missing.seen
    assert hanging.seen == "cannot pull hanging:1: timed out"


@pytest.mark.parametrize(("code", "words"), [(1, "exited with 1"), (None, "no exit code")])
async def test_an_install_needs_an_explicit_zero(talos, code, words):
    lab = talos.add("worker-1", install_exit_code=code)
    async with to(lab) as machine:
        await machine.pull(INSTALLER, lifecycle=True)
        fault = await fault_of(machine.install(INSTALLER))
        assert fault.reason is Reason.UPGRADE_FAILED
        assert words in fault.seen and "the installation failed" in fault.seen
        lab.install_exit_code = 0
        await machine.install(INSTALLER)
        assert lab.installed == ("v1.13.9", None) and talos.reboots == []
        await machine.reboot()
    assert [reboot.method for reboot in talos.reboots] == ["Reboot"]


async def test_an_old_upgrade_keeps_the_machines_own_etcd_check(talos):
    first, _ = (talos.add(name, "controlplane", "v1.12.11") for name in ("cp-1", "cp-2"))
    async with to(first) as machine:
        assert (await fault_of(machine.upgrade(INSTALLER))).reason is Reason.ETCD_UNSAFE
        talos.add("cp-3", "controlplane", "v1.12.11")
        await machine.upgrade(INSTALLER)
    assert [(reboot.machine, reboot.method) for reboot in talos.reboots] == [("cp-1", "Upgrade")]


async def test_etcd_is_asked_member_by_member_through_one_connection(talos):
    first, second, third = (talos.add(f"cp-{n}", "controlplane") for n in (1, 2, 3))
    second.etcd_errors, second.etcd_lag = ["NOSPACE"], 7
    async with to(first) as machine:
        members = await machine.etcd_members()
        assert members == [EtcdMember(m.member_id, m.name, m.host, False) for m in talos.members]
        own, other = await machine.etcd_status(), await machine.through(second.host).etcd_status()
        assert (other.member, other.leader) == (second.member_id, first.member_id)
        assert (own.applied_index - other.applied_index, other.errors) == (7, ("NOSPACE",))
        await machine.forfeit_leadership()
        assert talos.leader is second
        third.power_off()
        fault = await fault_of(machine.through(third.host).etcd_status())
        assert fault.reason is Reason.CONNECTION_FAILED and fault.seen.startswith(third.host)


async def test_a_kubeconfig_is_unpacked(talos):
    async with to(talos.add("cp-1", "controlplane")) as machine:
        assert await machine.kubeconfig() == talos.kubeconfig


async def test_a_login_in_an_error_is_masked(talos):
    def fail(_):
        raise GRPCError(Status.UNKNOWN, f"proxyconnect http://me:{SECRET}@proxy.example: refused")

    async with to(talos.add("worker-1")) as machine:
        talos.before = fail
        for call in (machine.pull("a:1", lifecycle=False), machine.upgrade(INSTALLER)):
            fault = await fault_of(call)
            assert "proxy.example" in fault.seen and SECRET not in fault.message
