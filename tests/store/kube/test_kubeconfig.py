"""Reading kubeconfigs, with no server."""

import base64
import json

import pytest
import yaml

from nodesmith.store.kube.credentials import Credentials
from nodesmith.store.kube.kubeconfig import KubeconfigError, find_connection, inline_connection
from tests.lab.pki import make_ca

SERVER = "https://127.0.0.1:1"
SECRET = "s3cr3t-value"
EXEC_VERSION = "client.authentication.k8s.io/v1"
CA = make_ca()


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def kubeconfig(cluster=None, user=None, name="lab", **top):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": SERVER, **(cluster or {})}}],
        "users": [{"name": name, "user": {"token": SECRET} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        **top,
    }


@pytest.fixture
def saved(tmp_path):
    def save(config, name="config"):
        path = tmp_path / name
        path.write_bytes(config if isinstance(config, bytes) else yaml.safe_dump(config).encode())
        return path

    return save


CLEAN = kubeconfig({"certificate-authority-data": encoded(CA.pem)})
TEXT = yaml.safe_dump(CLEAN)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        f"---\n{TEXT}---\n".encode(),
        json.dumps(CLEAN, indent="\t").encode(),
        TEXT.replace(SERVER, f"{SERVER}/").encode(),
        TEXT.replace(SERVER, SERVER.removeprefix("https://")).encode(),
        TEXT.replace(encoded(CA.pem), encoded(CA.pem.replace("\n", "\r\n"))).encode(),
        f"{TEXT}preferences: {{}}\nextensions:\n".encode(),
    ],
    ids=["bom", "powershell", "separators", "json", "slash", "no-scheme", "crlf-ca", "extras"],
)
def test_a_kubeconfig_reads_the_same_however_it_was_saved(saved, data):
    found, clean = (find_connection(saved(config), None) for config in (data, CLEAN))
    assert found == clean
    assert (found.server, found.authority, found.login.token) == (SERVER, CA.pem, SECRET)


def test_a_name_that_looks_like_a_number_is_a_name(saved):
    path = saved(TEXT.replace("lab", "1.30").encode())
    assert find_connection(path, "1.30").name == "1.30"


@pytest.mark.parametrize(("word", "meant"), [("yes", True), ("On", True), ("no", False)])
def test_a_flag_is_spelled_as_kubectl_allows_and_the_same_word_is_still_a_name(saved, word, meant):
    text = yaml.safe_dump(kubeconfig({"insecure-skip-tls-verify": "lab"})).replace("lab", word)
    found = find_connection(saved(text.encode()), None)
    assert (found.name, found.insecure) == (word, meant)


def test_among_several_files_the_first_wins_and_paths_stay_with_their_file(tmp_path, saved):
    (tmp_path / "other").mkdir()
    saved(CA.pem.encode(), "other/ca.pem")
    first = saved({"current-context": "lab", "users": [{"name": "lab", "user": {"token": "1st"}}]})
    second = saved(kubeconfig({"certificate-authority": "ca.pem"}), "other/config")
    found = find_connection(None, None, {"KUBECONFIG": f"{first}::{tmp_path}/absent:{second}"})
    assert (found.login.token, found.authority) == ("1st", CA.pem)


def test_a_pod_uses_its_account_only_where_there_is_no_kubeconfig(tmp_path, saved):
    for name, text in {"token": "t", "ca.crt": CA.pem, "namespace": "home\n"}.items():
        saved(text.encode(), name)
    pod = {"HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": "::1"}
    found = find_connection(None, None, pod, tmp_path)
    assert (found.server, found.namespace) == ("https://[::1]:443", "home")
    with pytest.raises(KubeconfigError, match="no kubeconfig at"):
        find_connection(None, "prod", pod, tmp_path)
    (tmp_path / ".kube").mkdir()
    saved(CLEAN, ".kube/config")
    assert find_connection(None, None, pod, tmp_path).name == "lab"


def plugin(script):
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "sh", "args": ["-c", script]}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (b"", "no context is chosen; it defines no contexts"),
        (b"- a", "not a kubeconfig"),
        (b"kind: Secret", "not a kubeconfig"),
        (f"{TEXT}---\n{TEXT}".encode(), "several documents"),
        (f"users: [{SECRET}".encode(), "not valid YAML"),
        (kubeconfig(**{"current-context": "prod"}), "no context is named 'prod'.*one of 'lab'"),
        (kubeconfig(users=None), "no user is named 'lab'"),
        (kubeconfig(clusters={"a": "b"}), "clusters must be a list"),
        (kubeconfig(clusters=["a"]), "each of clusters must be a mapping"),
        (kubeconfig(clusters=[None]), "each of clusters must be a mapping"),
        (kubeconfig({"server": ""}), "cluster 'lab': has no server"),
        (kubeconfig({"server": f"https://me:{SECRET}@127.0.0.1"}), "server must be an address"),
        (kubeconfig({"proxy-url": f"ftp://me:{SECRET}@127.0.0.1"}), "proxy-url must be"),
        (kubeconfig({"certificate-authority": "absent.pem"}), "absent.pem: No such file"),
        (kubeconfig({"certificate-authority-data": "DATA+OMITTED"}), "must be PEM"),
        (kubeconfig({"certificate-authority-data": encoded("hello")}), "authority is not PEM"),
        (kubeconfig(user={"client-key-data": encoded(SECRET)}), "both a client certificate"),
        (
            kubeconfig(
                user={
                    "client-certificate-data": encoded(CA.pem),
                    "client-key-data": encoded(make_ca().key_pem),
                }
            ),
            "matching pair",
        ),
        (kubeconfig(user={"token": f"{SECRET}\nX-Other: 1"}), "line break"),
        (kubeconfig(user={"auth-provider": {"name": "gcp"}}), "use an exec plugin"),
        (kubeconfig(user={"exec": {"command": "sh"}}), "exec.apiVersion must be"),
        (
            kubeconfig(
                user={
                    "exec": {"apiVersion": EXEC_VERSION, "command": "./no", "installHint": "get it"}
                }
            ),
            "cannot run the credential plugin .*/no: No such file or directory; get it",
        ),
        (kubeconfig(user=plugin("echo log in >&2; exit 3")), "exited with 3"),
        (kubeconfig(user=plugin(f"echo {SECRET}")), "did not print an ExecCredential"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_kubeconfig_names_its_cause_and_no_credential(saved, config, cause):
    with pytest.raises(KubeconfigError, match=cause) as caught:
        await Credentials(find_connection(saved(config), None)).get()
    assert SECRET not in str(caught.value)


async def test_credentials_are_not_sent_over_plain_http(saved):
    connection = find_connection(saved(kubeconfig({"server": "http://127.0.0.1:1"})), None)
    assert (await Credentials(connection).get()).headers == []
    assert SECRET not in repr(connection)


@pytest.mark.parametrize(
    "config",
    [
        kubeconfig(user=plugin("true")),
        kubeconfig(user={"token": "t", **plugin("true")}),
        kubeconfig(user={"tokenFile": "token"}),
        kubeconfig(user={"client-certificate": "tls.crt", "client-key": "tls.key"}),
        kubeconfig(user={"auth-provider": {"config": {"id-token": "t"}}}),
        kubeconfig({"certificate-authority": "ca.pem"}),
        kubeconfig({"proxy-url": "http://127.0.0.1:1"}),
        kubeconfig({"server": "http://127.0.0.1:1"}),
    ],
)
def test_a_tenants_kubeconfig_reaches_no_file_program_or_proxy(config):
    assert inline_connection(TEXT.encode(), "secret/a").login.token == SECRET
    with pytest.raises(KubeconfigError, match=r"secret/a.*(not allowed here|must be an https)"):
        inline_connection(json.dumps(config).encode(), "secret/a")
