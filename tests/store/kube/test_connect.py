"""Each way of signing in and of getting there, against a real API server."""

import asyncio
import json
import sys
from contextlib import aclosing, asynccontextmanager

import pytest
import yaml
from aiohttp import web

from nodesmith.api.kinds import CONFIG_MAP
from nodesmith.store.kube.client import KubeClient
from nodesmith.store.kube.connect import open_inline_client
from nodesmith.store.kube.kubeconfig import Connection, KubeconfigError, find_connection
from nodesmith.store.kube.store import KubeStore
from nodesmith.store.protocol import Listed, Rejected, Selection, StoreError, Unavailable
from tests.harness import open_store
from tests.lab.cluster import free_port
from tests.lab.pki import issue, make_ca
from tests.store.kube.relay import relay_to

ACCOUNT = "system:serviceaccount:default:default"


async def who(client):
    review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


async def who_with(kubeconfig):
    async with open_store(kubeconfig) as store:
        return await who(store.client)


@pytest.fixture
def altered(cluster, tmp_path):
    """The admin's kubeconfig, with some fields of its cluster or user replaced."""

    def alter(user=None, **fields):
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= {k.replace("_", "-"): v for k, v in fields.items()}
        config["users"][0]["user"] |= user or {}
        (tmp_path / "config").write_text(json.dumps(config))
        return tmp_path / "config"

    return alter


async def test_certificates_tokens_and_impersonation_sign_in(cluster, altered, tmp_path):
    certificate, key = issue("from-files", issuer=cluster.ca).write(tmp_path)
    files = {"client-certificate": str(certificate), "client-key": str(key)}
    oidc = {"auth-provider": {"config": {"id-token": cluster.token("default", "default")}}}
    assert await who_with(cluster.kubeconfig) == "admin"
    assert await who_with(cluster.kubeconfig_with(files)) == "from-files"
    assert await who_with(cluster.kubeconfig_for_service_account("default", "default")) == ACCOUNT
    assert await who_with(cluster.kubeconfig_with(oidc)) == ACCOUNT
    assert await who_with(altered({"as": "someone", "as-groups": ["a", "b"]})) == "someone"
    async with open_inline_client(cluster.kubeconfig.read_bytes(), "secret/a") as client:
        assert await who(client) == "admin"


async def test_a_pods_token_is_read_again_once_it_is_refused(cluster, tmp_path):
    for name, text in {"token": "expired", "ca.crt": cluster.ca.pem, "namespace": "a"}.items():
        (tmp_path / name).write_text(text)
    pod = {
        "HOME": str(tmp_path),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(cluster.port),
    }
    async with KubeClient(find_connection(None, None, pod, tmp_path)) as client:
        with pytest.raises(Rejected, match="credentials were refused"):
            await who(client)
        (tmp_path / "token").write_text(cluster.token("default", "default") + "\n")
        assert await who(client) == ACCOUNT


PLUGIN = """
import json, os, sys
asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
with open(os.environ["CALLS"], "a") as calls:
    print(asked["spec"]["cluster"]["server"], file=calls)
print(json.dumps({**asked, "status": json.load(open(sys.argv[1]))}))
"""


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_plugin_runs_once_and_again_when_its_answer_expires(cluster, tmp_path, version):
    answer, calls = tmp_path / "answer", tmp_path / "calls"
    plugin = {
        "apiVersion": f"client.authentication.k8s.io/{version}",
        "command": sys.executable,
        "args": ["-Sc", PLUGIN, str(answer)],
        "env": [{"name": "CALLS", "value": str(calls)}],
        "provideClusterInfo": True,
    }
    token = cluster.token("default", "default")
    answer.write_text(json.dumps({"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"}))
    async with open_store(cluster.kubeconfig_with({"exec": plugin})) as store:
        assert await who(store.client) == ACCOUNT
        identity = issue("renewed", issuer=cluster.ca)
        renewed = {"clientCertificateData": identity.pem, "clientKeyData": identity.key_pem}
        answer.write_text(json.dumps(renewed))
        while await who(store.client) != "renewed":
            await asyncio.sleep(0.05)
        calls_so_far = calls.read_text()
        await asyncio.gather(*(who(store.client) for _ in range(5)))
    assert calls.read_text() == calls_so_far
    assert set(calls_so_far.split()) == {cluster.url}


@pytest.mark.parametrize("protocol", ["http", "socks5"])
async def test_a_proxy_url_is_used(cluster, altered, protocol):
    async with relay_to(cluster.port, protocol) as relay:
        assert await who_with(altered(proxy_url=f"{protocol}://127.0.0.1:{relay.port}")) == "admin"
        assert relay.greetings
    with pytest.raises(Unavailable, match=r"cannot reach the API server .* through the proxy"):
        await who_with(altered(proxy_url=f"{protocol}://127.0.0.1:{relay.port}"))


async def test_an_https_proxy_is_verified_with_the_clusters_ca_as_in_kubectl(cluster, altered):
    async with relay_to(cluster.port, "http", cluster.ca.leaf().server_context()) as relay:
        assert await who_with(altered(proxy_url=f"https://localhost:{relay.port}")) == "admin"
        assert relay.greetings
    async with relay_to(cluster.port, "http", make_ca().leaf().server_context()) as relay:
        with pytest.raises(Unavailable, match="cannot trust the proxy https://localhost") as caught:
            await who_with(altered(proxy_url=f"https://me:hunter2@localhost:{relay.port}"))
    assert "hunter2" not in str(caught.value)


async def test_an_https_proxy_in_the_environment_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "https://127.0.0.1:1")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(KubeconfigError, match=r"HTTPS_PROXY is not .* set proxy-url"):
        async with KubeClient(Connection("far", "https://api.test")):
            pass


async def test_an_expired_oidc_token_is_refused_by_name(cluster):
    oidc = {"name": "oidc", "config": {"id-token": "expired", "refresh-token": "unused"}}
    with pytest.raises(Rejected, match=r"auth-provider oidc, which .* not refresh; run any kubec"):
        await who_with(cluster.kubeconfig_with({"auth-provider": oidc}))


async def test_a_user_without_credentials_is_not_told_to_ask_for_a_role(cluster):
    with pytest.raises(Rejected, match=r"system:anonymous.*; no credentials reached the server"):
        await who_with(cluster.kubeconfig_with({}))


async def test_plain_http_to_a_tls_port_points_at_the_kubeconfigs_server(cluster, altered):
    async with open_store(altered(server=cluster.url.replace("https", "http"))) as store:
        with pytest.raises(Rejected, match="400 Bad Request; check the kubeconfig's server"):
            await store.served_version(CONFIG_MAP)


async def test_a_socks_proxy_needs_no_port(altered):
    async with open_store(altered(proxy_url="socks5://127.0.0.1")) as store:
        assert store.client.connection.proxy == "socks5://127.0.0.1"


async def test_the_server_is_verified_unless_the_kubeconfig_says_not_to(altered, tmp_path):
    stranger, _ = make_ca("Stranger").write(tmp_path)
    assert await who_with(altered(tls_server_name="localhost")) == "admin"
    with pytest.raises(Unavailable, match=r"cannot trust .* not valid for 'other'"):
        await who_with(altered(tls_server_name="other"))
    with pytest.raises(Unavailable, match=r"cannot trust .* check certificate-authority"):
        await who_with(altered(certificate_authority_data="", certificate_authority=str(stranger)))
    insecure = altered(certificate_authority_data="", insecure_skip_tls_verify=True)
    assert await who_with(insecure) == "admin"


@asynccontextmanager
async def client_of(handler, **options):
    """A server that is no API server, behind a path prefix and a CA without keyUsage."""
    ca, port = make_ca(key_usage=False), free_port()
    runner = web.ServerRunner(web.Server(handler))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=ca.leaf().server_context()).start()
    connection = Connection("odd", f"https://127.0.0.1:{port}/k8s/clusters/a", authority=ca.pem)
    try:
        async with KubeClient(connection, **options) as client:
            yield client
    finally:
        await runner.cleanup()


async def test_throttling_is_waited_out_but_an_evictions_refusal_is_an_answer():
    seen = []

    async def handler(request):
        seen.append(request.path)
        if request.path.endswith("/eviction"):
            return web.json_response({"kind": "Status", "reason": "TooManyRequests"}, status=429)
        return web.json_response({}) if len(seen) > 1 else web.Response(status=429, text="later")

    async with client_of(handler) as client:
        assert await client.request("POST", "/a", {}) == {}
        with pytest.raises(StoreError) as caught:
            await client.request("POST", "/eviction", {})
    assert (caught.value.code, caught.value.body["reason"]) == (429, "TooManyRequests")
    assert seen == [f"/k8s/clusters/a/{name}" for name in ("a", "a", "eviction")]


async def test_a_watch_resumes_from_a_bookmark_and_lists_again_after_an_error_in_the_stream():
    streams = [
        {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}},
        {"type": "ERROR", "object": {"code": 504, "message": "Too large resource version"}},
    ]
    resumed_from = []

    async def handler(request):
        if request.path.endswith("/api/v1"):
            served = {"name": "configmaps", "kind": "ConfigMap", "namespaced": True}
            return web.json_response({"resources": [served]})
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": None})
        resumed_from.append(request.query["resourceVersion"])
        return web.Response(text=json.dumps(streams.pop(0)) + '\n{"cut sho')

    async with (
        client_of(handler) as client,
        aclosing(KubeStore(client).watch(Selection(CONFIG_MAP))) as events,
    ):
        assert [await anext(events), await anext(events)] == [Listed([], "v1")] * 2
    assert resumed_from == ["1", "7"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"text": "<html>private page"}, "does not answer like a Kubernetes API server"),
        ({"text": "private page", "status": 502}, "502 Bad Gateway"),
        ({"status": 302, "headers": {"Location": "/private"}}, "302 Found"),
        ({"body": bytes(2**21)}, "over 1 MiB"),
    ],
)
async def test_an_answer_that_is_not_the_apis_is_named_and_never_repeated(answer, cause):
    async def handler(_):
        return web.Response(**answer)

    async with client_of(handler, max_response=2**20) as client:
        with pytest.raises(StoreError, match=cause) as caught:
            await client.request("GET", "/version")
    assert isinstance(caught.value, Unavailable) or caught.value.code
    assert "private" not in str(caught.value)
