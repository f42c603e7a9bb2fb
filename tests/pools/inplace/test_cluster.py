import time

from nodesmith.api.agents import heartbeat_name
from nodesmith.api.conditions import State, condition
from nodesmith.api.kinds import HOST, INSTALL_NAMESPACE, RENDERED_CONFIG, Key
from nodesmith.api.rollout import NEXT_REVISION
from nodesmith.pools.inplace.drain_forecast import forecast_drains
from nodesmith.pools.inplace.nodes import NodeHostController
from nodesmith.store.protocol import Rejected, Selection
from tests.harness import eventually, open_store, resource
from tests.pools.inplace.fleet import WORKER, Fleet, host_key

DRAIN = {"drain": True}
DB = {"app": "db"}


async def test_each_node_has_a_host_with_its_labels_for_as_long_as_it_exists(site):
    def labels():
        host = site.cluster.get("Host", "a", INSTALL_NAMESPACE)
        return host["metadata"]["labels"] if host else {}

    site.add_node("a", {"zone": "east"})
    async with site.operator() as fleet:
        await eventually(lambda: labels().get("zone") == "east")
        site.add_node("a", {"rack": "7"})
        await eventually(lambda: "rack" in labels() and "zone" not in labels())
        await fleet.world.waiting(host_key("a"), "AgentSilent")

        site.cluster.delete("Node", "a")
        await eventually(lambda: not labels())


async def test_a_pool_is_not_ready_while_a_node_that_it_selects_has_no_host(
    site, monkeypatch, caplog
):
    reconcile = NodeHostController.reconcile

    async def refusing(self, node, run):
        if node.name in ("late", "stray"):
            raise Rejected("exceeded quota")
        await reconcile(self, node, run)

    monkeypatch.setattr(NodeHostController, "reconcile", refusing)
    site.add_node("stray", labels={})
    async with site.operator() as fleet:
        await site.roll_out_first(fleet)
        site.add_node("late")
        await fleet.until(State.WAITING, "RollingOut", says="node/late has no Host")
        await eventually(lambda: "exceeded quota" in caplog.text)

        site.cluster.delete("Node", "late")
        await fleet.until(State.READY, "RolledOut")


async def test_a_change_that_needs_no_drain_touches_no_node_and_a_restart_writes_nothing(site):
    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet)
        site.add_pod("web", "a")
        await fleet.world.apply(fleet.motd("two"))
        await fleet.rolled_out(past=first)
        await fleet.world.idle()

        assert site.motds() == dict.fromkeys("abc", "two")
        assert site.pods() == {"web"}
        assert not [key for _, key in fleet.world.writes if key.kind.name == "Node"]

    async with site.operator() as fleet:
        await fleet.world.idle()
        assert fleet.world.writes == []


async def test_no_more_hosts_change_at_once_than_a_percentage_allows(site):
    changing, most = set(), 0

    def count(change):
        nonlocal most
        entry = hosts.entries.get((change.key.namespace, change.key.name))
        if entry:
            flying = NEXT_REVISION in entry.obj["metadata"].get("annotations", {})
            (changing.add if flying else changing.discard)(change.key.name)
            most = max(most, len(changing))

    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet, "abcde", maxUnavailable="50%")
        hosts = fleet.world.runtime.cache.mirrors[HOST].table
        fleet.world.runtime.cache.listeners[HOST].append(count)
        await fleet.world.apply(fleet.motd("two"))
        await fleet.rolled_out(past=first)

    assert most == 2


async def test_a_drain_waits_on_a_budget_names_it_and_survives_a_restart(site):
    daemons = site.cluster.get("DaemonSet", "nodesmith-agent", INSTALL_NAMESPACE)["metadata"]
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet"} | {
        k: daemons[k] for k in ("name", "uid")
    }
    operator = {"app.kubernetes.io/name": "nodesmith", "app.kubernetes.io/component": "operator"}
    site.add_node("c", unschedulable=True)
    site.add_pod("web", "a")
    site.add_pod("daemon", "a", namespace=INSTALL_NAMESPACE, ownerReferences=[owner])
    site.add_pod("operator", "a", operator, INSTALL_NAMESPACE)
    site.add_pod("db-0", "b", DB)
    site.protect("keep-db", DB)

    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet)
        await fleet.world.apply(fleet.motd("two", onChange=DRAIN))
        status = await fleet.until("Reconciling", "DrainBlocked", says="host/b: pod default/db-0")

    assert "keep-db" in status["message"]
    assert site.motds() == {"a": "two", "b": "one", "c": "one"}
    assert site.cordoned() == {"b", "c"}
    assert site.pods() == {"daemon", "operator", "db-0"}

    site.cluster.delete("PodDisruptionBudget", "keep-db")
    async with site.operator() as fleet:
        await fleet.rolled_out(past=first)
    assert site.pods() == {"daemon", "operator"}
    assert site.cordoned() == {"c"}, "someone else cordoned it"


async def test_a_blocked_drain_ends_on_a_pause_a_revert_or_leaving_the_pool(site):
    site.add_pod("db-0", "a", DB)
    site.protect("keep-db", DB)

    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet, "ab")
        disruptive = fleet.motd("two", onChange=DRAIN), fleet.pool()

        async def leave():
            site.add_node("a", {"role": "spare"})

        for way_out in (
            lambda: fleet.world.apply(fleet.pool(paused=True)),
            lambda: fleet.world.apply(fleet.motd("one")),
            leave,
        ):
            await fleet.world.apply(*disruptive)
            await fleet.until("Reconciling", "DrainBlocked")
            assert "a" in site.cordoned()
            await way_out()
            await eventually(lambda: "a" not in site.cordoned())
            await fleet.world.idle()
            assert (await fleet.desired())["a"] == first
    assert site.pods() == {"db-0"}


async def test_a_host_that_takes_too_long_stalls_the_pool_until_it_gets_through(site):
    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet, "ab")
        await site.stop_agent("a")
        await fleet.world.apply(fleet.motd("two"), fleet.pool(progressDeadline="2s"))
        await fleet.until("Stalled", "ProgressDeadlineExceeded", says="halted at host/a")
        assert (await fleet.desired())["b"] == first

        await site.start_agent("a")
        await fleet.rolled_out(past=first)


async def test_a_failed_host_stays_cordoned_until_a_fix_reaches_it(site):
    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet, maxUnavailable=1)
        (site.root("a") / "etc/app").mkdir()

        def app(path):
            return fleet.layer("20-app", files=[{"path": path, "content": "", "onChange": DRAIN}])

        await fleet.world.apply(app("/etc/app"))
        bad = await fleet.until("Stalled", "ApplyFailed", says="halted at host/a")
        assert site.cordoned() == {"a"}
        assert await fleet.desired() == {"a": bad["revision"], "b": first, "c": first}

        await fleet.world.apply(app("/etc/app.conf"))
        await fleet.rolled_out(past=first)
    assert site.cordoned() == set()


async def test_an_unready_node_spends_the_budget_and_gets_the_change_first(site):
    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet)
        site.set_ready("c", False)
        await fleet.until("Reconciling", "NodeNotReady", says="host/c")
        await fleet.world.apply(fleet.motd("two"))
        await eventually(lambda: site.motds()["c"] == "two")
        await fleet.until("Reconciling", "NodeNotReady", past=first)
        await fleet.world.idle()
        assert site.motds() == {"a": "one", "b": "one", "c": "two"}

        site.set_ready("c", True)
        await fleet.rolled_out(past=first)


async def test_a_silent_agent_is_never_counted_ready_and_clears_the_mark_itself(site):
    site.heartbeat = 0.5

    def hours_ahead():
        return time.time() + 9000

    async with site.operator(clock=hours_ahead) as fleet:
        first = await site.roll_out_first(fleet, "ab")
        await site.stop_agent("b")
        status = await fleet.until("Stalled", "AgentSilent", says="host/b")
        assert status["ready"] == 1
        assert condition(await fleet.host("b"), "Ready")["status"] == "Unknown"

        await fleet.world.apply(fleet.motd("two"))
        await fleet.until("Stalled", "AgentSilent", says="maxUnavailable (1) is used up by host/b")
        await fleet.world.idle()
        assert await fleet.desired() == dict.fromkeys("ab", first)

    async with site.operator() as fleet:
        await fleet.world.idle()
        assert fleet.world.writes == []
        await site.start_agent("b")
        await fleet.rolled_out(past=first)


async def test_an_idle_agent_writes_only_its_heartbeat(site):
    def writes():
        return site.cluster.writes("nodesmith:agent:idle")

    async with site.operator() as fleet:
        site.heartbeat = 0.5  # only the agent's, or a slow restart would count as silence
        await site.roll_out_first(fleet, ["idle"])
        await fleet.world.idle()
        by_agent, by_operator = len(writes()), len(fleet.world.writes)
        await site.stop_agent("idle")
        await site.start_agent("idle")
        await eventually(lambda: len(writes()) > by_agent + 16)

        assert set(writes()[by_agent:]) == {("patch", "leases", heartbeat_name("idle"))}
        assert fleet.world.writes[by_operator:] == []


async def test_node_labels_follow_the_revision_and_the_original_comes_back(site):
    def labels():
        return site.node("a")["metadata"]["labels"]

    site.add_node("a", {**WORKER, "tier": "old"})
    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet, "a")
        layer = fleet.layer("20-labels", nodeLabels={"tier": "new", "disk": "ssd"})
        await fleet.world.apply(layer)
        second = await fleet.rolled_out(past=first)
        assert labels() == {**WORKER, "tier": "new", "disk": "ssd"}

        site.cluster.patch("Node", "a", None, {"metadata": {"labels": {"disk": None}}})
        await eventually(lambda: labels().get("disk") == "ssd")

        await fleet.store.delete(Key.of(layer))
        await fleet.rolled_out(past=second)
    assert labels() == {**WORKER, "tier": "old"}


async def test_a_node_keeps_only_its_revision_and_keeps_it_when_its_host_is_made_anew(site):
    site.add_node("a")
    local = await site.start_agent("a")

    async def holds(revision):
        held = await local.list(Selection(RENDERED_CONFIG))
        assert [obj["metadata"]["name"] for obj in held] == [revision]

    async with site.operator() as fleet:
        await fleet.world.apply(fleet.motd("one"), fleet.pool())
        first = await fleet.rolled_out()
        await fleet.world.apply(fleet.motd("two"))
        second = await fleet.rolled_out(past=first)
        await eventually(lambda: holds(second))

        await fleet.store.delete(Key.of(fleet.pool()))
        await fleet.world.idle()
        await fleet.store.delete(host_key("a"))
        host = await fleet.world.ready(host_key("a"), "Delivered")

    assert "desiredRevision" not in host.get("spec", {})
    assert host["status"]["revision"] == second
    assert site.motds() == {"a": "two"}


async def test_a_tenant_cannot_configure_a_host(site):
    site.cluster.create_namespace("tenant")
    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet, "a")
        tenant = Fleet(fleet.world, "tenant")
        host = resource("Host", "a", {}, namespace="tenant", labels=WORKER)
        reaching = tenant.layer("99-mine", namespaces=["*"], sysctls={"vm.swappiness": "1"})
        await fleet.world.apply(host, reaching, tenant.motd("tenant"), tenant.pool())

        await tenant.until("Stalled", "InvalidConfig", says="count only in nodesmith-system")
        await fleet.world.stalled(host, "InvalidConfig")
        await fleet.world.idle()
        assert await tenant.revisions() == set()
        assert await fleet.rolled_out() == first
    assert site.motds() == {"a": "one"}


async def test_a_forecast_names_what_would_block_also_for_a_reader(site):
    site.add_pod("web", "a")
    site.add_pod("db-0", "b", DB)
    site.protect("keep-db", DB)
    rbac = "rbac.authorization.k8s.io"
    for user, resources in (("reader", ["pods", "poddisruptionbudgets"]), ("pod-reader", ["pods"])):
        head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": user}}
        rules = [{"apiGroups": ["", "policy"], "resources": resources, "verbs": ["list"]}]
        grant = {
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": user},
            "subjects": [{"kind": "User", "name": user}],
        }
        site.cluster.apply(
            {**head, "kind": "ClusterRole", "rules": rules},
            {**head, "kind": "ClusterRoleBinding", **grant},
        )

    async def forecast(user, group=None, nodes="ab"):
        async with open_store(site.cluster.kubeconfig_for_user(user, group)) as store:
            return await forecast_drains(store.client, list(nodes), INSTALL_NAMESPACE)

    async def names_the_block(*user, **options):
        found = await forecast(*user, **options)
        assert list(found.blocks) == ["b"] and not found.unseen
        seen = found.blocks["b"][0].seen
        assert "pod default/db-0" in seen and "keep-db" in seen

    await names_the_block("admin", "system:masters")
    await eventually(lambda: names_the_block("reader", nodes="abcdefghijk"))
    assert (await forecast("pod-reader")).unseen == ("PodDisruptionBudgets",)
    assert (await forecast("nobody")).unseen == ("the pods that a drain would evict",)
    assert site.pods() == {"web", "db-0"}


async def test_a_pod_under_two_budgets_or_that_will_not_stop_blocks_and_is_never_forced(site):
    site.add_pod("db-0", "a", DB, finalizers=["example.com/hold"])
    site.protect("one", DB)
    site.protect("two", DB)

    async with site.operator(clock=lambda: time.time() + 60) as fleet:
        first = await site.roll_out_first(fleet, "a")
        await fleet.world.apply(fleet.motd("two", onChange=DRAIN))
        await fleet.until("Reconciling", "DrainBlocked", says="more than one PodDisruptionBudget")

        for name in ("one", "two"):
            site.cluster.delete("PodDisruptionBudget", name)
        await fleet.world.apply(fleet.pool(progressDeadline="1s"))
        await fleet.until("Stalled", "DrainBlocked", says="db-0 was evicted but does not stop")
        assert site.motds() == {"a": "one"}

        site.cluster.delete("Pod", "db-0", force=True)
        await fleet.rolled_out(past=first)


async def test_one_hosts_odd_status_does_not_break_its_pool(site):
    site.add_node("a")
    async with site.operator() as fleet:
        await fleet.world.apply(fleet.pool())
        await fleet.until("Reconciling", "AgentSilent")
        bare = {"conditions": [{"type": "Ready", "status": "False"}], "revision": "../unknown"}
        site.cluster.patch_status("Host", "a", INSTALL_NAMESPACE, bare)
        await fleet.until("Reconciling", "RollingOut", says="changing host/a")

        await fleet.world.idle()
        newer = {"type": "Ready", "status": "False", "reason": "FromANewerAgent", "message": "new"}
        status = {
            "conditions": [{"type": "Stalled", "status": "True"}, newer],
            "observedGeneration": (await fleet.host("a"))["metadata"]["generation"],
        }
        site.cluster.patch_status("Host", "a", INSTALL_NAMESPACE, status)
        await fleet.until("Stalled", "ApplyFailed", says="host/a: new")


async def test_an_agent_may_read_its_own_revision_and_a_kept_one(site):
    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet, "ab", historyLimit=1)
        secret = resource("Secret", "own", namespace=fleet.namespace, data={"motd": "bWluZQ=="})
        files = [{"path": "/etc/motd", "secret": {"name": "own", "key": "motd"}}]
        await fleet.world.apply(secret, fleet.layer("20-b", hosts=["b"], files=files))
        await fleet.rolled_out(past=first)
        assert site.motds() == {"a": "one", "b": "mine"}

        await fleet.world.apply(fleet.pool(pin=first))
        await fleet.until("Stalled", "Pinned")
        assert site.motds() == {"a": "one", "b": "one"}


async def test_a_node_that_joins_a_pool_with_nothing_to_give_is_not_ready(site):
    site.add_node("a")
    await site.start_agent("a")
    async with site.operator() as fleet:
        await fleet.world.apply(fleet.motd("one"), fleet.pool(paused=True))
        host = host_key("a")
        await fleet.world.waiting(host, "Unassigned")
        await fleet.world.apply(fleet.pool())
        await fleet.rolled_out()
