"""Where a file of the host's would win, ours is read later, or that file and line are named."""

import tomllib

import pytest
import yaml

from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.linux.facts import HostFacts, MemoryTree
from nodesmith.config.linux.render import render
from tests.agent.hosts import config

UNITS = "/etc/systemd/system"
PROXY = {"proxy": {"https": "http://ours.test:3128"}}
THEIR_PROXY = '[Service]\nEnvironment="HTTPS_PROXY=http://theirs.test"\n'
CHRONY = "/etc/chrony/chrony.conf"
TIME = {"timeServers": ["ntp.test"]}
CRIO = {"/usr/bin/crio": ""}
REGISTRIES = "/etc/containers/registries.conf"
QUAY = {"mirrors": {"quay.io": ["https://m.test"]}}


def planned(files, command_lines=None, /, **fields):
    tree = MemoryTree({path: text.encode() for path, text in files.items()})
    return render(config(**fields), HostFacts(tree, command_lines=command_lines or {}))


def text(plan, path):
    return plan.files[path].entry.content.decode()


@pytest.mark.parametrize(
    ("theirs", "content", "fields", "copy"),
    [
        (f"{UNITS}/containerd.service.d/http-proxy.conf", THEIR_PROXY, PROXY, "zz-nodesmith-proxy"),
        (f"{UNITS}/kubelet.service.d/zz.conf", "Environment=\n", PROXY, "zzz-nodesmith-proxy"),
        ("/etc/systemd/timesyncd.conf.d/site.conf", "[Time]\nNTP=a\n", TIME, "zz-nodesmith"),
        (
            f"{REGISTRIES}.d/zz-site.conf",
            '[[registry]]\nlocation = "quay.io"\n',
            QUAY,
            "zzz-nodesmith",
        ),
    ],
)
def test_a_drop_in_that_is_read_later_is_outranked(theirs, content, fields, copy):
    host = CRIO if fields is QUAY else {}
    path = f"{theirs.rpartition('/')[0]}/{copy}.conf"
    assert path not in planned(host, **fields).files
    plan = planned(host | {theirs: content}, **fields)
    assert text(plan, path) == text(plan, plan.copies[path][0])
    assert theirs not in plan.files and not plan.unread


def test_a_drop_in_that_agrees_or_sets_something_else_is_no_rival():
    agrees = '[Service]\nEnvironment=HTTPS_PROXY=http://ours.test:3128 "A=b c"\n'
    assert not planned({f"{UNITS}/containerd.service.d/site.conf": agrees}, **PROXY).copies


def test_a_kubelet_drop_in_is_outranked_only_where_it_contests_a_key():
    flags, wanted = {"kubelet": ["kubelet", "--config-dir=/k"]}, {"config": {"maxPods": 9}}
    assert not planned({"/k/zzz.conf": "podsPerCore: 1"}, flags, kubelet=wanted).copies
    plan = planned({"/k/zzz.conf": "maxPods: 1"}, flags, kubelet=wanted)
    assert list(plan.copies) == ["/k/zzzz-nodesmith.conf"]


@pytest.mark.parametrize(
    ("files", "fields", "line"),
    [
        (
            {
                f"{UNITS}/containerd.service": "[Service]\nEnvironmentFile=-/etc/default/%N\n",
                "/etc/default/containerd": "A=b\nHTTPS_PROXY='http://theirs.test'\n",
            },
            PROXY,
            "/etc/default/containerd:2",
        ),
        (
            {"/etc/docker/daemon.json": '{\n"proxies": {\n"https-proxy": "http://theirs.test"}}'},
            PROXY,
            "/etc/docker/daemon.json:3",
        ),
        (
            {CHRONY: "confdir /etc/chrony/d\n", "/etc/chrony/d/a.conf": "# NTS\nserver a nts\n"},
            TIME,
            "/etc/chrony/d/a.conf:2",
        ),
        ({CHRONY: "include /site/*.cfg\n", "/site/a.cfg": "Pool a\n"}, TIME, "/site/a.cfg:1"),
    ],
)
def test_a_line_that_wins_wherever_ours_stands_is_named(files, fields, line):
    (fault,) = planned(files, **fields).unread.values()
    assert fault.reason is Reason.OVERRIDDEN and fault.seen.startswith(f"{line} overrides")
    assert "theirs.test" not in fault.message


def test_chrony_keeps_no_other_source_of_its_main_file():
    theirs = f"pool a\npeer b\nsourcedir /run/chrony-dhcp\nrtcsync\ninclude {CHRONY}\n"
    plan = planned({CHRONY: theirs}, **TIME)
    assert text(plan, CHRONY) == f"rtcsync\ninclude {CHRONY}\nserver ntp.test iburst\n"
    assert not plan.unread


def test_a_mirror_for_every_registry_joins_each_directory_of_the_hosts():
    hub, ported = (f"/etc/containerd/certs.d/{name}" for name in ("docker.io", "r.test_5000_"))
    files = {f"{hub}/hosts.toml": '[host."https://old.test"]\n', f"{ported}/ca.crt": ""}
    plan = planned(files, mirrors={"*": ["https://m.test"]})
    hosts = [list(tomllib.loads(text(plan, f"{d}/hosts.toml"))["host"]) for d in (hub, ported)]
    assert hosts == [["https://m.test", "https://old.test"], ["https://m.test"]]


def test_crios_mirrors_serve_tags_and_longer_prefixes_and_the_hosts_stay_limited():
    theirs = (
        '[[registry]]\nlocation = "quay.io"\nmirror-by-digest-only = true\n'
        '[[registry.mirror]]\nlocation = "old.test"\n[[registry]]\nlocation = "quay.io/team"\n'
    )
    plan = planned(CRIO | {REGISTRIES: theirs}, **QUAY)
    old = {"location": "old.test", "pull-from-mirror": "digest-only"}
    assert tomllib.loads(text(plan, f"{REGISTRIES}.d/zz-nodesmith.conf"))["registry"] == [
        {"location": "quay.io", "mirror": [{"location": "m.test"}, old]},
        {"location": "quay.io/team", "mirror": [{"location": "m.test/team"}]},
    ]


@pytest.mark.parametrize(
    ("program", "url"), [("dockerd", "https://m.test/v2/hub"), ("crio", "https://m.test/api/hub")]
)
def test_a_mirror_under_a_path_that_the_runtime_cannot_use_is_refused(program, url):
    with pytest.raises(Fault, match=r"mirrors\[docker.io\]"):
        planned({f"/usr/bin/{program}": ""}, mirrors={"docker.io": [url]})


def test_the_config_of_a_removed_runtime_is_no_runtime():
    left = {"/usr/bin/containerd": "", "/etc/docker/daemon.json": "{}", "/etc/crio/crio.conf": ""}
    units = [path.split("/")[4] for path in planned(left, **PROXY).files]
    assert units == ["containerd.service.d", "kubelet.service.d"]


@pytest.mark.parametrize(
    ("theirs", "signals"),
    [("", 5), ("evictionHard: {pid.available: 5%}", 2), ("mergeDefaultEvictionSettings: true", 1)],
)
def test_one_eviction_threshold_turns_no_other_off(theirs, signals):
    path, ours = "/var/lib/kubelet/config.yaml", {"evictionHard": {"memory.available": "1Gi"}}
    written = yaml.safe_load(text(planned({path: theirs}, kubelet={"config": ours}), path))
    assert (len(written["evictionHard"]), written["evictionHard"]["memory.available"]) == (
        signals,
        "1Gi",
    )


def test_chrony_files_that_include_each_other_are_read_once():
    files = {f"/etc/chrony/{n}.conf": "include /etc/chrony/*.conf\n" for n in range(20)}
    plan = planned(files | {CHRONY: "include /etc/chrony/0.conf\n"}, **TIME)
    assert "server ntp.test iburst" in text(plan, CHRONY)


def test_the_zero_bytes_that_a_crash_left_in_resolv_conf_are_dropped():
    plan = planned({"/etc/resolv.conf": "\0" * 64}, nameservers=["192.0.2.53"])
    assert text(plan, "/etc/resolv.conf") == "nameserver 192.0.2.53\n"


@pytest.mark.parametrize("endpoint", ["https://a.test", "1", "[{a: b}]"])
def test_a_k3s_endpoint_that_is_no_list_of_urls_is_named(endpoint):
    files = {"/etc/rancher/k3s/registries.yaml": f"mirrors:\n  quay.io:\n    endpoint: {endpoint}"}
    with pytest.raises(Fault, match="not a list of URLs"):
        planned(files, **QUAY)
