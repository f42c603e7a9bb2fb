"""A pool's hosts are forecast at the same time, and share what is read for them."""

import asyncio
from types import SimpleNamespace

import pytest

from nodesmith.api.revision import NodeConfig
from nodesmith.config.impact import impact
from nodesmith.explain.plan import forecaster
from nodesmith.pools.answers import Assignment
from tests.harness import resource


async def test_hosts_that_ask_for_one_revision_together_all_get_it_from_one_read(monkeypatch):
    config, reads = NodeConfig(), []

    async def load_over_a_network(reader, namespace, revision):
        reads.append(revision)
        await asyncio.sleep(0)
        return config

    monkeypatch.setattr(forecaster, "load_revision", load_over_a_network)
    comparison = SimpleNamespace(before=SimpleNamespace(store=None))
    shared = forecaster.HostForecaster(comparison, [], None, offline=True)
    asked = (shared._config(resource("Host", name, {}), "rendered-a-1") for name in "ab")
    assert await asyncio.gather(*asked) == [config, config] and reads == ["rendered-a-1"]


@pytest.mark.parametrize(
    ("reason", "state", "undone"),
    [
        ("UnknownAuthority", "Stalled", True),
        ("IncompleteChain", "Stalled", True),
        ("CertificateExpired", "Stalled", True),
        ("InvalidCertificate", "Stalled", True),
        ("NameMismatch", "Stalled", True),
        ("InputMissing", "Stalled", True),
        ("DrainNeeded", "Reconciling", True),
        ("RebootPending", "Reconciling", False),
        ("AgentSilent", "Stalled", False),
    ],
)
async def test_going_back_disrupts_no_host_that_never_took_the_change(
    monkeypatch, reason, state, undone
):
    good, bad = NodeConfig(), NodeConfig.model_validate({"timeServers": ["ntp.example"]})

    async def load(reader, namespace, revision):
        return {"good": good, "bad": bad}[revision]

    monkeypatch.setattr(forecaster, "load_revision", load)
    conditions = [
        {"type": "Ready", "status": "False", "reason": reason},
        {"type": state, "status": "True", "reason": reason},
    ]
    host = resource("Host", "a", {"desiredRevision": "bad"})
    host["status"] = {"revision": "good", "conditions": conditions}
    comparison = SimpleNamespace(before=SimpleNamespace(store=None), cluster=True)
    hosts = forecaster.HostForecaster(comparison, [], None, offline=True)

    found = await hosts.going(host, Assignment("good", good, {}), impact(bad, good))

    assert bool(found.impact.disruption) != undone
