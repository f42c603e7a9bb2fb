"""Each check says what it saw, or raises a Fault with the cause."""

import asyncio
import json
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

from nodesmith.agent.health.expiry import certificates_in_use, judge_expiry
from nodesmith.agent.health.node import ExpectedPod, LocalNode
from nodesmith.agent.staticpods import probes
from nodesmith.agent.staticpods.client import KubeletClient
from nodesmith.agent.staticpods.logs import explained_probe, latest_attempt
from nodesmith.agent.staticpods.manifests import etcd_files, flag_of, namesakes
from nodesmith.api.conditions import condition
from nodesmith.api.controlplane import COMPONENT_NAMES, SYSTEM_NAMESPACE
from nodesmith.api.hints import hint
from nodesmith.api.podspec import pod_id
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.staticpods import StaticPodReport
from nodesmith.formats.terminal import count, one_line, some
from nodesmith.formats.tls import CertificateRefused, client_context
from nodesmith.store.kube.client import KubeClient
from nodesmith.store.kube.kubeconfig import find_connection
from nodesmith.store.protocol import StoreError
from nodesmith.threads import in_thread
from nodesmith.trust.handshake import handshake_fault

_TIMEOUT = 30

Passed = tuple[str, str | None]  # what was seen, and a warning


async def kubelet(node: LocalNode) -> Passed:
    await KubeletClient(node.root).get(node.kubelet, "/healthz")  # only the handshake matters
    return f"{node.kubelet.url} answers with a certificate for {node.name}", None


def _require_components(node: LocalNode) -> None:
    for name in COMPONENT_NAMES:
        if name not in node.components and (name != "etcd" or _lacks_local_etcd(node)):
            raise Fault(
                Reason.POD_NOT_READY,
                f"{name} is neither in a layer's controlPlane nor in "
                f"{node.setup.manifests or 'a manifest directory'} as a valid pod",
                "put it back, or correct its file",
            )
        if name in node.components and (undone := node.components[name].undone):
            raise undone.but(reason=Reason.APPLY_FAILED, seen=f"{name} was {undone.seen}")
    others = namesakes(
        node.root, node.setup.manifests, [one.pod for one in node.components.values()]
    )
    for name, wanted in node.components.items():
        files = {path: pod for path, pod in others.items() if pod_id(pod) == pod_id(wanted.pod)}
        if any(ExpectedPod(pod).version != wanted.version for pod in files.values()):
            raise Fault(
                Reason.POD_CONFLICT,
                f"{name} has more than one version, as the kubelet reads {some(sorted(files))}",
                "move what it should not run out of that directory",
            )


def _lacks_local_etcd(node: LocalNode) -> bool:
    """Whether nothing listens at an endpoint on loopback. A service may run etcd there too."""
    servers = flag_of(node.pod("kube-apiserver"), "--etcd-servers") or ""
    try:
        for port in re.findall(r"//127\.0\.0\.1:(\d+)", servers):
            socket.create_connection(("127.0.0.1", int(port)), _TIMEOUT).close()
    except OSError:
        return True
    return False


async def pods(node: LocalNode) -> Passed:
    await in_thread(_require_components, node)
    try:
        listed = await KubeletClient(node.root).pods(node.kubelet, node.secrets)
    except Fault:
        # With the API server down, the kubelet cannot tell us why it is down.
        for name in node.components:
            await in_thread(_require_probe, node, name)
        raise
    reports = {pod.name: pod for pod in listed}
    for name, wanted in node.components.items():
        # The kubelet's Ready lags by several probes, and some pods have no readiness probe.
        report = reports.get(f"{SYSTEM_NAMESPACE}/{name}-{node.name}")
        problem = _reported_problem(report, wanted.version)
        await in_thread(_require_probe, node, name, problem)
        if problem:
            fix = hint("see {}, and the agent's log", "journalctl", "-u", "kubelet")
            raise Fault(Reason.POD_NOT_READY, f"{name}: {problem}", fix)
    return f"{', '.join(node.components)} are Running and Ready at the wanted revision", None


def _reported_problem(report: StaticPodReport | None, version: str) -> str | None:
    if report is None:
        return "the kubelet does not report it"
    if report.hash != version:
        return f"the kubelet has revision {report.hash}, not the wanted {version}"
    if report.ready != "True":
        restarts = f" after {count(report.restarts, 'restart')}" if report.restarts else ""
        return (
            f"it is {report.phase} and not Ready{restarts}: {report.message or 'no reason given'}"
        )
    return None


def _require_probe(node: LocalNode, name: str, reported: str | None = None) -> None:
    """Makes a component's own probe. `reported` is what the kubelet says is wrong with it."""
    attempt = latest_attempt(node.root, node.setup.logs, SYSTEM_NAMESPACE, f"{name}-{node.name}")
    if problem := explained_probe(node.components[name].pod, node.root, attempt, node.secrets):
        seen = f"{name}: {reported}, and {problem}" if reported else f"{name}: {problem}"
        raise Fault(Reason.POD_NOT_READY, seen, f"read its log under {node.setup.logs}")


async def etcd(node: LocalNode) -> Passed:
    """Asks each endpoint of the API server's, with the API server's own credentials."""
    server = node.pod("kube-apiserver")
    endpoints = (flag_of(server, "--etcd-servers") or "").split(",")
    for endpoint in endpoints:
        url = f"{endpoint.rstrip('/')}/health"
        try:
            reply = await in_thread(_ask_etcd, node, url)
        except OSError as error:
            problem = f"GET {url}: {probes.describe(error)}"
        else:
            with suppress(ValueError, LookupError, TypeError):
                if reply.code == 200 and json.loads(reply.body)["health"] == "true":
                    continue
            problem = f"GET {url} answered {reply.summary}"
        raise Fault(Reason.SERVER_ERROR, problem, "read the log of that etcd member")
    return f"{some(endpoints)} {'is' if len(endpoints) == 1 else 'are'} healthy", None


def _ask_etcd(node: LocalNode, url: str) -> probes.Reply:
    if not url.startswith("https://"):
        return probes.get(url, None)
    ca, certificate, key = etcd_files(node.pod("kube-apiserver"))
    files = ca
    try:
        pem = node.root.outside(ca).read_text("latin-1") if ca else None
        context = client_context(pem, system_roots=not ca)
        if certificate and key:
            files = f"{certificate} with {key}"
            context.load_cert_chain(node.root.outside(certificate), node.root.outside(key), "")
    except OSError as error:
        seen = f"{files} cannot be used ({probes.describe(error)})"
        fix = "restore the API server's files for etcd, and run this as root"
        raise Fault(Reason.INPUT_MISSING, seen, fix) from None
    try:
        return probes.get(url, context)
    except CertificateRefused as error:
        at, fix = urlsplit(url), f"add its CA to {ca or 'the system store'}"
        raise handshake_fault(error, at.hostname or "", at.port or 443, fix=fix, pem=pem) from None


async def api_server(node: LocalNode) -> Passed:
    async with _api(node, "/readyz") as client:
        await client.text("/readyz")
        return f"{client.connection.server}/readyz is ok", None


async def nodes(node: LocalNode) -> Passed:
    async with _api(node, "/api/v1/nodes") as client:
        found = await client.list("/api/v1/nodes")
    ready = {obj["metadata"]["name"]: condition(obj, "Ready") for obj in found}
    if node.name not in ready:
        raise Fault(
            Reason.NODE_NOT_READY,
            f"{node.name} has not joined",
            hint("see {}", "journalctl", "-u", "kubelet"),
        )
    if unready := [name for name, state in ready.items() if state.get("status") != "True"]:
        cause = one_line(ready[unready[0]].get("message") or "it has reported nothing")
        seen = f"not Ready: {some(unready)}. {unready[0]}: {cause}"
        raise Fault(
            Reason.NODE_NOT_READY, seen, hint("see {} there", "journalctl", "-u", "kubelet")
        )
    return f"{count(len(ready), 'node')} Ready", None


@asynccontextmanager
async def _api(node: LocalNode, path: str) -> AsyncIterator[KubeClient]:
    """Connects as the scheduler, which every control-plane host has, and which may list Nodes."""
    kubeconfig = flag_of(node.pod("kube-scheduler"), "--kubeconfig")
    kubeconfig = kubeconfig or "/etc/kubernetes/scheduler.conf"
    try:
        async with (
            asyncio.timeout(_TIMEOUT),
            KubeClient(find_connection(node.root.outside(kubeconfig), None)) as client,
        ):
            yield client
    except (StoreError, TimeoutError) as error:
        seen, fix = (error.seen, error.fix) if isinstance(error, StoreError) else ("no answer", "")
        seen = f"GET {path} with {kubeconfig}: {seen}"
        raise Fault(Reason.SERVER_ERROR, seen, fix or "read the API server's log") from None


async def certificates(node: LocalNode) -> Passed:
    return judge_expiry(certificates_in_use(node), datetime.now(UTC))


CHECKS: dict[str, Callable[[LocalNode], Awaitable[Passed]]] = {
    "kubelet": kubelet,
    "pods": pods,
    "etcd": etcd,
    "apiserver": api_server,
    "nodes": nodes,
    "certificates": certificates,
}
ON_WORKERS = ("kubelet", "certificates")
