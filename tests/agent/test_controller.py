import pytest

from nodesmith.agent.controller import HostController
from nodesmith.agent.staticpods.host import DirectoryPods, extended
from nodesmith.api.conditions import cause_of, health
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeFile
from nodesmith.api.staticpods import StaticPodReport
from tests.agent.hosts import file, lay_out, picture
from tests.harness import eventually, resource, running
from tests.lab.pki import make_ca

MOTD = resource("RenderedConfig", "one", {"pool": "p", "config": {"files": [file("/etc/motd")]}})


def host(root, revision="one", name="a", **spec):
    return resource("Host", name, {"root": str(root), "desiredRevision": revision, **spec})


def controllers(pods=None):
    return [HostController(None, pods or DirectoryPods(), interval=0.02)]


async def test_a_directory_root_is_delivered_and_then_left_in_peace(local_store, tmp_path):
    async with running(local_store, controllers()) as world:
        await world.apply(MOTD, subject := host(tmp_path / "not/yet"))
        status = (await world.ready(subject, "Delivered"))["status"]
        writes, passes = len(world.writes), len(world.reports)
        await eventually(lambda: len(world.reports) > passes + 5)
        assert len(world.writes) == writes
    assert status["revision"] == "one"
    assert status["evidence"] == [{"path": "files", "level": "Delivered"}]
    assert (tmp_path / "not/yet/etc/motd").read_text() == "ours\n"


async def test_a_directory_root_says_that_it_tried_no_handshake(local_store, root):
    config = {"trust": {"registries": {"registry.example": make_ca().pem}}}
    revision = resource("RenderedConfig", "two", {"pool": "p", "config": config})
    hosts = host(root / "a"), host(root / "b", "two", "b")
    async with running(local_store, controllers()) as world:
        await world.apply(MOTD, revision, *hosts)
        said = [health(await world.ready(one, "Delivered")).message for one in hosts]
    assert ["no handshake was tried" in message for message in said] == [False, True]


async def test_a_host_in_no_pool_is_ready_and_untouched(local_store, root):
    async with running(local_store, controllers()) as world:
        await world.apply(subject := resource("Host", "a", {"root": str(root)}))
        await world.ready(subject, "Unassigned")
    assert list(root.iterdir()) == []


@pytest.mark.parametrize("spelling", ["/", "/etc/..", "link"])
async def test_only_the_agent_may_have_the_machine_itself(local_store, tmp_path, spelling):
    (tmp_path / "link").symlink_to("/")
    async with running(local_store, controllers()) as world:
        await world.apply(subject := host(tmp_path / spelling, "never-published"))
        assert "nodesmith agent" in health(await world.stalled(subject, "OwnedElsewhere")).message


async def test_two_hosts_cannot_share_a_root(local_store, root):
    async with running(local_store, controllers()) as world:
        await world.apply(MOTD, first := host(root), second := host(f"{root}/.", name="b"))
        await world.stalled(first, "OwnedElsewhere")
        await world.stalled(second, "OwnedElsewhere")


async def test_drift_shows_with_its_path_and_is_repaired(local_store, root):
    async with running(local_store, controllers()) as world:
        await world.apply(MOTD, subject := host(root))
        await world.ready(subject)
        (root / "etc/motd").unlink()
        await eventually(
            lambda: [seen for seen in world.history(subject) if seen.reason == "Drifted"]
        )
        status = (await world.ready(subject))["status"]
    assert (status["repaired"], status.get("drifted")) == (["/etc/motd"], None)
    assert (root / "etc/motd").read_text() == "ours\n"


async def test_under_report_only_drift_stalls_the_host_until_it_is_undone(local_store, root):
    async with running(local_store, controllers()) as world:
        await world.apply(MOTD, subject := host(root, onDrift="Report"))
        await world.ready(subject)
        (root / "etc/motd").write_text("by hand")
        assert "/etc/motd" in health(await world.stalled(subject, "Drifted")).message
        passes = len(world.reports)
        await eventually(lambda: len(world.reports) > passes + 3)
        assert (root / "etc/motd").read_text() == "by hand"
        (root / "etc/motd").write_text("ours\n")
        await world.ready(subject)


async def test_a_revision_that_fails_leaves_the_last_one_in_place_and_in_status(local_store, root):
    files = [file("/etc/motd", "new"), file("/taken")]
    bad = resource("RenderedConfig", "two", {"pool": "p", "config": {"files": files}})
    (root / "taken").mkdir()
    async with running(local_store, controllers()) as world:
        await world.apply(MOTD, bad, subject := host(root))
        await world.ready(subject)
        before = picture(root)
        await world.apply(host(root, "two"))
        assert (await world.stalled(subject, "ApplyFailed"))["status"]["revision"] == "one"
        assert picture(root) == before
        (root / "taken").rmdir()
        assert (await world.ready(subject))["status"]["revision"] == "two"


async def test_when_containerds_config_is_not_ours_to_edit_the_fix_is_reported(local_store, root):
    trust = {"registries": {"registry.test": make_ca("Corp").pem}}
    revision = resource("RenderedConfig", "one", {"pool": "p", "config": {"trust": trust}})
    lay_out(root, {"/etc/containerd/config.toml": "version = 2\n"})
    async with running(local_store, controllers()) as world:
        await world.apply(revision, subject := host(root, runtimeConfig="Report"))
        message = health(await world.stalled(subject, "RuntimeNotReading")).message
        assert 'set config_path = "/etc/containerd/certs.d" under [plugins."io.con' in message
        with (root / "etc/containerd/config.toml").open("a") as toml:
            toml.write('[plugins."io.containerd.grpc.v1.cri".registry]\n')
            toml.write('config_path = "/etc/containerd/certs.d"\n')
        await world.ready(subject)


async def test_static_pods_add_to_the_config_and_to_the_verdict(local_store, root):
    class Pods(DirectoryPods):
        async def extend(self, on):
            files = [NodeFile(path="/pods/a", content="a")]
            return extended(on.config, {"staticPodPath": "/pods"}, files)

        async def observe(self, on):
            fault = Fault(Reason.POD_NOT_READY, "a is starting", waiting=True)
            return [StaticPodReport(name="default/a")], [fault]

    async with running(local_store, controllers(Pods())) as world:
        await world.apply(MOTD, subject := host(root))
        status = (await world.waiting(subject, "PodNotReady"))["status"]
    assert status["staticPods"][0]["name"] == "default/a"
    assert (root / "pods/a").read_text() == "a"
    assert "staticPodPath: /pods" in (root / "var/lib/kubelet/config.yaml").read_text()


async def test_a_host_with_two_faults_shows_the_one_that_needs_a_person_whole(local_store, root):
    class Faulty(DirectoryPods):
        async def observe(self, on):
            return [], [starting, clash]

    starting = Fault(Reason.POD_NOT_READY, "a is starting", "wait for it", waiting=True)
    clash = Fault(Reason.POD_CONFLICT, "b is there twice; once as b.bak", "remove one")
    async with running(local_store, controllers(Faulty())) as world:
        await world.apply(MOTD, subject := host(root))
        stalled = await world.stalled(subject, "PodConflict")
    assert (cause_of(stalled), health(stalled).message) == (clash, clash.message)
