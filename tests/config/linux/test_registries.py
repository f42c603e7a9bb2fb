import json
import tomllib

import pytest

from nodesmith.api.reasons import Fault
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import HostFacts, MemoryTree
from nodesmith.config.linux.registries import PullEndpoint, endpoints
from nodesmith.config.linux.render import render
from nodesmith.config.linux.runtimes import CONTAINERD, CRIO, DOCKER
from tests.agent.hosts import config, file

TOML = "/etc/containerd/config.toml"
CERTS = "/etc/containerd/certs.d"
OURS = f"{CERTS}/r.test:5000/nodesmith-ca.crt"
V2, V3 = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"
LIST = f"{CERTS}:/etc/docker/certs.d"
TRUST = {"registries": {"r.test:5000": "PEM"}}


def facts(files, version=None):
    tree = MemoryTree({path: text.encode() for path, text in files.items()})
    return HostFacts(tree, containerd_version=version)


def planned(files, version=None, /, **fields):
    return render(config(**{"trust": TRUST, **fields}), facts(files, version))


def toml(plan, path):
    return tomllib.loads(plan.files[path].entry.content.decode())


def with_path(version, plugin, path, settings=""):
    table = f'[plugins."{plugin}"]\n{settings}\n[plugins."{plugin}".registry]'
    return f'version = {version}\n{table}\nconfig_path = "{path}"\n'


@pytest.mark.parametrize(
    ("text", "version", "plugin"),
    [
        ("", None, V2),
        ("oom_score = 0\n", (1, 6), "cri"),
        ("version = 2\n", (1, 6), V2),
        (with_path(2, V2, ""), (1, 7), V2),
        ("version = 2\n", (2, 0), V2),
        (with_path(3, V3, ""), (2, 0), V3),
        (with_path(3, V3, LIST), (2, 1), V3),
        (with_path(3, V3, LIST), None, V3),
        (with_path(2, V2, LIST), (2, 2), V2),
        ("version = 3\n", (2, 2), V3),
        ("version = 4\n", (2, 3), V3),
        ("\ufeffversion = 2\r\n# no newline at the end", (1, 7), V2),
    ],
)
def test_config_path_is_set_where_it_is_missing_or_ineffective(text, version, plugin):
    plan = planned({TOML: text}, version)
    assert toml(plan, TOML)["plugins"][plugin]["registry"]["config_path"] == CERTS
    assert [str(action) for action in plan.files[TOML].on_write] == [
        "try-restart containerd.service"
    ]


@pytest.mark.parametrize(
    ("text", "version"),
    [
        (with_path(2, V2, CERTS), (1, 6)),
        (with_path(2, V2, LIST), (1, 7)),
        (with_path(3, V3, LIST), (2, 0)),
        (with_path(3, V3, LIST, "use_local_image_pull = true"), (2, 1)),
        (with_path(3, V3, "", "discard_unpacked_layers = true"), (2, 2)),
    ],
)
def test_where_containerd_reads_the_directory_already_nothing_is_run(text, version):
    plan = planned({TOML: text}, version)
    assert sorted(plan.files) == [f"{CERTS}/r.test:5000/hosts.toml", OURS]
    assert not [wanted for wanted in plan.files.values() if wanted.actions or wanted.on_write]


def test_comments_and_other_settings_in_containerds_config_are_kept():
    text = f'version = 2\n# why\n[plugins."{V2}"]\n  sandbox_image = "pause"  # pinned\n'
    assert planned({TOML: text}).files[TOML].entry.content.decode().startswith(text)


def test_a_config_path_of_the_hosts_own_is_used():
    assert (
        "/srv/certs/r.test:5000/hosts.toml" in planned({TOML: with_path(2, V2, "/srv/certs")}).files
    )


def test_config_path_goes_into_the_import_that_would_hide_it():
    imported = "/etc/containerd/conf.d/gpu.toml"
    main = 'imports = ["conf.d/*.toml"]\n' + with_path(2, V2, CERTS)
    plan = planned({TOML: main, imported: f'[plugins."{V2}".cni]\nbin_dir = "/x"\n'}, (1, 7))
    assert toml(plan, imported)["plugins"][V2]["registry"] == {"config_path": CERTS}
    assert TOML not in plan.files


def test_a_config_given_under_files_is_the_one_that_is_edited():
    plan = planned({TOML: "version = 2\n"}, files=[file(TOML, "version = 3\n")])
    assert toml(plan, TOML)["plugins"][V3]["registry"] == {"config_path": CERTS}


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        (f'[plugins."{V2}".registry.mirrors."a"]\nendpoint = []', "registry.mirrors"),
        (f'[plugins."{V2}".registry.configs."a".tls]\nca_file = "x"', "configs.*.tls"),
        ('disabled_plugins = ["cri"]', "disabled_plugins"),
    ],
)
def test_a_config_that_config_path_would_break_is_left_alone_and_reported(text, fix):
    plan = planned({TOML: f"version = 2\n{text}"})
    assert TOML not in plan.files
    assert fix in plan.unread["containerd"].fix


def test_an_unreadable_file_of_the_hosts_is_named_and_not_replaced():
    with pytest.raises(Fault, match=f"{TOML} on the host cannot be read"):
        planned({TOML: "[[["})


def test_a_mirror_gets_its_own_ca_and_the_origin_stays_last():
    mirrors = {"docker.io": ["https://z.test/v2/hub", "https://r.test:5000"]}
    plan = planned({}, mirrors=mirrors)
    assert toml(plan, f"{CERTS}/r.test:5000/hosts.toml") == {
        "server": "https://r.test:5000",
        "ca": OURS,
        "host": {},
    }
    assert list(toml(plan, f"{CERTS}/docker.io/hosts.toml")["host"].items()) == [
        ("https://z.test/v2/hub", {"capabilities": ["pull", "resolve"], "override_path": True}),
        ("https://r.test:5000", {"capabilities": ["pull", "resolve"], "ca": OURS}),
    ]


def test_reordering_mirrors_that_the_host_has_already_is_a_change():
    path = f"{CERTS}/docker.io/hosts.toml"
    first = planned({}, mirrors={"docker.io": ["https://a.test", "https://b.test"]})
    theirs = {path: first.files[path].entry.content.decode()}
    second = planned(theirs, mirrors={"docker.io": ["https://b.test", "https://a.test"]})
    assert list(toml(second, path)["host"]) == ["https://b.test", "https://a.test"]


def test_a_new_directory_carries_along_the_default_that_it_hides():
    default = '[host."https://cache.test"]\nca = "cache.crt"\n'
    plan = planned({f"{CERTS}/_default/hosts.toml": default}, mirrors={"*": ["https://m.test"]})
    for name in ("r.test:5000", "_default"):
        hosts = toml(plan, f"{CERTS}/{name}/hosts.toml")["host"]
        assert list(hosts) == ["https://m.test", "https://cache.test"]
        assert hosts["https://cache.test"] == {"ca": f"{CERTS}/_default/cache.crt"}


def test_loose_certificates_that_a_hosts_toml_would_hide_are_named_in_it():
    directory = f"{CERTS}/r.test_5000_"
    plan = planned({f"{directory}/{name}": "" for name in ("old.crt", "me.cert", "me.key")})
    document = toml(plan, f"{directory}/hosts.toml")
    assert document["ca"] == [f"{directory}/old.crt", f"{directory}/nodesmith-ca.crt"]
    assert document["client"] == [[f"{directory}/me.cert", f"{directory}/me.key"]]


def test_someone_elses_mirrors_and_headers_are_kept_after_ours():
    path = f"{CERTS}/docker.io/hosts.toml"
    theirs = 'server = "https://hub.test"\n[host."https://old.test".header]\nx-team = "a"\n'
    document = toml(planned({path: theirs}, mirrors={"docker.io": ["https://m.test"]}), path)
    assert document["server"] == "https://hub.test"
    assert list(document["host"]) == ["https://m.test", "https://old.test"]
    assert document["host"]["https://old.test"] == {"header": {"x-team": "a"}}


def test_crio_gets_its_ca_in_the_directory_that_it_reads_today():
    crio = {"/usr/bin/crio": ""}
    assert list(planned(crio).files) == ["/etc/containers/certs.d/r.test:5000/nodesmith-ca.crt"]
    theirs = crio | {"/etc/docker/certs.d/r.test:5000/ca.crt": ""}
    assert list(planned(theirs).files) == ["/etc/docker/certs.d/r.test:5000/nodesmith-ca.crt"]


def test_crios_mirrors_keep_the_entry_that_they_replace():
    theirs = '[[registry]]\nlocation = "docker.io"\n[[registry.mirror]]\nlocation = "old.test"\n'
    files = {"/usr/bin/crio": "", "/etc/containers/registries.conf": theirs}
    plan = planned(files, mirrors={"docker.io": ["https://m.test/v2/hub", "http://plain.test"]})
    path = "/etc/containers/registries.conf.d/zz-nodesmith.conf"
    assert toml(plan, path)["registry"][0]["mirror"] == [
        {"location": "m.test/hub"},
        {"location": "plain.test", "insecure": True},
        {"location": "old.test"},
    ]
    assert [str(action) for action in plan.files[path].actions] == ["reload crio.service"]


def test_docker_is_configured_and_the_containerd_beneath_it_is_not():
    daemon = "/etc/docker/daemon.json"
    files = {TOML: 'disabled_plugins = ["cri"]', daemon: '{"registry-mirrors": ["https://o.test"]}'}
    plan = planned(files, mirrors={"docker.io": ["https://m.test"]})
    assert list(plan.files) == ["/etc/docker/certs.d/r.test:5000/nodesmith-ca.crt", daemon]
    mirrors = json.loads(plan.files[daemon].entry.content)["registry-mirrors"]
    assert mirrors == ["https://m.test", "https://o.test"]


def test_an_empty_list_clears_dockers_mirrors_without_a_restart():
    plan = planned({"/usr/bin/dockerd": ""}, mirrors={"docker.io": []})
    assert json.loads(plan.files["/etc/docker/daemon.json"].entry.content) == {
        "registry-mirrors": []
    }


@pytest.mark.parametrize(("program", "registry"), [("dockerd", "quay.io"), ("crio", "*")])
def test_a_mirror_that_the_runtime_cannot_honour_is_an_error(program, registry):
    with pytest.raises(Fault, match="mirrors"):
        planned({f"/usr/bin/{program}": ""}, mirrors={registry: ["https://m.test"]})


@pytest.mark.parametrize(
    ("runtime", "directory"),
    [(CONTAINERD, CERTS), (CRIO, "/etc/containers/certs.d"), (DOCKER, "/etc/docker/certs.d")],
)
def test_a_handshake_uses_the_files_that_the_runtime_would(runtime, directory):
    wanted = config(trust=TRUST, mirrors={"docker.io": ["https://r.test:5000", "https://m.test"]})
    before = facts({f"/usr/bin/{runtime.program}": ""})
    files = {path: w.entry.content for path, w in render(wanted, before).files.items()}
    assert set(endpoints(HostFacts(MemoryTree(files, before.tree)), runtime, wanted)) == {
        PullEndpoint("https://r.test:5000", (f"{directory}/r.test:5000/nodesmith-ca.crt",)),
        PullEndpoint("https://m.test", ()),
    }


@pytest.mark.parametrize(
    ("theirs", "kept"),
    [
        (
            '[[registry]]\nprefix = "*.test"\n[[registry]]\nprefix = "*.corp.test"\n'
            'blocked = true\nlocation = ""\n[[registry.mirror]]\nlocation = "old.test"\n',
            {"blocked": True, "mirror": [{"location": "m.test"}, {"location": "old.test"}]},
        ),
        ('[registries.block]\nregistries = ["r.corp.test"]\n', {"blocked": True}),
        ('[registries.insecure]\nregistries = ["r.corp.test"]\n', {"insecure": True}),
        ('[[registry]]\nprefix = "*.other.test"\nblocked = true\n', {}),
    ],
    ids=["wildcard", "blocked", "insecure", "another wildcard"],
)
def test_crios_mirrors_keep_what_covered_their_registry(theirs, kept):
    files = {"/usr/bin/crio": "", "/etc/containers/registries.conf": theirs}
    plan = planned(files, mirrors={"r.corp.test": ["https://m.test"]})
    own = {"prefix": "r.corp.test", "location": "r.corp.test", "mirror": [{"location": "m.test"}]}
    written = toml(plan, "/etc/containers/registries.conf.d/zz-nodesmith.conf")
    assert written["registry"] == [own | kept]


@pytest.mark.parametrize("name", ["docker.io", "_default"])
def test_the_hosts_own_mirror_gets_the_ca_of_its_server(name):
    files = {
        f"{CERTS}/{name}/hosts.toml": '[host."https://r.test:5000"]\n[host."https://o.test"]\n',
        f"{CERTS}/quay.io/hosts.toml": '[host."https://o.test"]\n',
        f"{CERTS}/ghcr.io/hosts.toml": "[broken",
        f"{CERTS}/gcr.io/hosts.toml": 'server = "https://[broken"',
    }
    plan = planned(files)
    hosts = toml(plan, f"{CERTS}/{name}/hosts.toml")["host"]
    assert hosts == {"https://r.test:5000": {"ca": OURS}, "https://o.test": {}}
    assert plan.files.keys() & files.keys() == {f"{CERTS}/{name}/hosts.toml"}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/etc/docker/daemon.json", '{"registry-mirrors": null}'),
        ("/etc/docker/daemon.json", '{"registry-mirrors": 1}'),
        (TOML, "imports = 1\ndisabled_plugins = 1"),
        ("/etc/containers/registries.conf", "registry = 1\nregistries = 1"),
        ("/etc/containers/registries.conf", '[[registry]]\nlocation = "docker.io"\nmirror = 1'),
    ],
)
def test_a_list_of_the_hosts_that_is_none_counts_as_empty(path, text):
    programs = {f"/usr/bin/{name}": "" for name in ("containerd", "crio", "dockerd")}
    mirrors = {"docker.io": ["https://m.test"]}
    plan = planned(programs | {path: text}, mirrors=mirrors)
    assert plan.files.keys() == planned(programs, mirrors=mirrors).files.keys()


def test_a_disabled_images_plugin_is_named():
    plan = planned({TOML: f'version = 3\ndisabled_plugins = ["{V3}"]'})
    assert "disabled_plugins" in plan.unread["containerd"].fix


@pytest.mark.parametrize("name", ["r.test:5000", "_default"])
@pytest.mark.parametrize("line", ['skip_verify = "true"', 'capabilities = ["pull,resolve"]'])
def test_a_value_for_which_containerd_ignores_our_mirrors_is_named(name, line):
    files = {f"{CERTS}/{name}/hosts.toml": f'[host."https://old.test"]\n{line}'}
    (fault,) = planned(files, mirrors={"r.test:5000": ["https://m.test"]}).unread.values()
    assert f"{name}/hosts.toml" in fault.seen and fault.fix.startswith(f"set {line.split()[0]} to")
    assert not planned(files).unread


def test_a_host_key_that_is_no_table_is_replaced():
    path = f"{CERTS}/r.test:5000/hosts.toml"
    assert toml(planned({path: "host = 5"}), path)["host"] == {}


def test_from_2_3_config_path_joins_the_hosts_table_but_not_on_an_upgrade_alone():
    files = {TOML: f'[plugins."{V2}".cni]\nbin_dir = "/x"\n'}
    assert list(toml(planned(files, (2, 3)), TOML)["plugins"]) == [V2]
    assert "/x/r.test:5000/hosts.toml" in planned({TOML: with_path(3, V2, "/x")}, (2, 3)).files
    kept = render(config(trust=TRUST), facts(files, (2, 3)), withheld=list(Correction))
    assert list(toml(kept, TOML)["plugins"]) == [V2, "cri"] and kept.uncorrected
