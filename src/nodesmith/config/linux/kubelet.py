"""Kubelet settings, put where the host's kubelet reads them."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import HostFacts, table
from nodesmith.config.linux.k3s import find_k3s
from nodesmith.config.linux.plan import Action, HostPlan, Verb
from nodesmith.config.linux.precedence import Line, drop_ins, line_with
from nodesmith.config.linux.syntax import Document, Syntax
from nodesmith.formats import yaml
from nodesmith.formats.mergepatch import merge_patch

KUBELET = "kubelet"
KUBELET_UNIT = "kubelet.service"
_DEFAULT_CONFIG = "/var/lib/kubelet/config.yaml"
_DROP_IN = "zz-nodesmith.conf"  # drop-ins apply in name order, and the last wins
_TYPE = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
_EVICTION_DEFAULTS = {
    "memory.available": "100Mi",
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}
_IRREGULAR_FLAGS = {
    "staticPodURL": "--manifest-url",
    "staticPodURLHeader": "--manifest-url-header",
    "staticPodPath": "--pod-manifest-path",
    "reservedSystemCPUs": "--reserved-cpus",
    "kubeAPIQPS": "--kube-api-qps",
    "registryPullQPS": "--registry-qps",
    "eventRecordQPS": "--event-qps",
    "contentType": "--kube-api-content-type",
    "enableContentionProfiling": "--contention-profiling",
    "failCgroupV1": "--fail-cgroupv1",
    "imageGCHighThresholdPercent": "--image-gc-high-threshold",
    "imageGCLowThresholdPercent": "--image-gc-low-threshold",
    "imageMinimumGCAge": "--minimum-image-ttl-duration",
    "makeIPTablesUtilChains": "--make-iptables-util-chains",
    "podPidsLimit": "--pod-max-pids",
    "runOnce": "--runonce",
    "serverTLSBootstrap": "--rotate-server-certificates",
    "authentication.anonymous.enabled": "--anonymous-auth",
    "authentication.webhook.enabled": "--authentication-token-webhook",
    "authentication.webhook.cacheTTL": "--authentication-token-webhook-cache-ttl",
    "authentication.x509.clientCAFile": "--client-ca-file",
    "logging.flushFrequency": "--log-flush-frequency",
    "logging.verbosity": "--v",
    "logging.vmodule": "--vmodule",
}
# Each field of these has a flag of its own, where any other mapping has one for the whole.
_SECTIONS = ("authentication", "authorization", "logging")


def render_kubelet(plan: HostPlan, settings: Document) -> None:
    if not settings:
        return
    facts, k3s = with_kubelet_flags(plan.facts), find_k3s(plan.facts)
    path, theirs = kubelet_config_path(facts), kubelet_files(facts)
    restart = Action(Verb.TRY_RESTART, k3s.unit) if k3s else Action(Verb.RESTART, KUBELET_UNIT)
    whole = _with_eviction_defaults(plan, settings, theirs)
    # Mode 0600, since staticPodURLHeader may hold a token.
    if facts.flag(KUBELET, "--config-dir"):
        plan.write(path, [yaml.dump(_TYPE | whole).removesuffix("\n")], restart, mode=0o600)
        plan.outrank(path, _rivals(facts, settings, theirs), Correction.KUBELET_READ_LAST)
    else:
        wanted = merge_patch(_TYPE | facts.document(path, Syntax.YAML), whole)
        plan.edit(path, Syntax.YAML, wanted, restart, mode=0o600)
    if k3s and facts.live and not facts.tree.exists(k3s.kubelet_directory):
        seen = f"{k3s.name} has not made {k3s.kubelet_directory}, which it reads from v1.32"
        plan.mark_unread(KUBELET, seen, f"start {k3s.name}, or upgrade it")
    elif problem := _why_unread(facts, settings):
        plan.mark_unread(KUBELET, *problem)


def kubelet_unit(facts: HostFacts) -> str:
    k3s = find_k3s(facts)
    return k3s.unit if k3s else KUBELET_UNIT


def with_kubelet_flags(facts: HostFacts) -> HostFacts:
    """Adds the flags of a kubelet that k3s runs inside its own process, or will start."""
    if (k3s := find_k3s(facts)) is None:
        return facts
    # k3s copies a config that kubelet-arg names into its own directory.
    given = [flag for flag in k3s.kubelet_flags if not flag.startswith("--config=")]
    flags = [*facts.command_lines.get(KUBELET, given), f"--config-dir={k3s.kubelet_directory}"]
    return replace(facts, command_lines={**facts.command_lines, KUBELET: flags})


def kubelet_config_path(facts: HostFacts) -> str:
    """The file that holds our settings."""
    if directory := facts.flag(KUBELET, "--config-dir"):
        return f"{directory.rstrip('/')}/{_DROP_IN}"
    return facts.flag(KUBELET, "--config") or _DEFAULT_CONFIG


def kubelet_files(facts: HostFacts) -> dict[str, Document]:
    """What the kubelet reads, in its order."""
    main, directory = (facts.flag(KUBELET, flag) for flag in ("--config", "--config-dir"))
    paths = [main or _DEFAULT_CONFIG] if main or not directory else []
    paths += drop_ins(facts.tree, [directory.rstrip("/")]) if directory else []
    return {path: facts.document(path, Syntax.YAML) for path in paths}


def merged_settings(files: dict[str, Document]) -> Document:
    return reduce(merge_patch, files.values(), {})


def as_kubelet_finds(facts: HostFacts, path: str, config: str | None) -> str:
    """Makes a path absolute. Only one in the main `config` starts from that file's directory."""
    if not path or path.startswith("/"):
        return path
    is_main = config == (facts.flag(KUBELET, "--config") or _DEFAULT_CONFIG)
    start = posixpath.dirname(config) if config and is_main else "/"
    return posixpath.normpath(posixpath.join("/", start, path))


def _with_eviction_defaults(
    plan: HostPlan, settings: Document, theirs: dict[str, Document]
) -> Document:
    """Repeats the kubelet's default thresholds, which it drops as soon as one is set."""
    ours = table(settings, "evictionHard")
    # A drop-in of ours shows among the host's once the agent has lost its record of it.
    host = merged_settings({p: d for p, d in theirs.items() if not p.endswith("-nodesmith.conf")})
    dropped = [signal for signal in _EVICTION_DEFAULTS if signal not in ours]
    merges = (host | settings).get("mergeDefaultEvictionSettings") is not None
    if not ours or not dropped or merges or "evictionHard" in host or find_k3s(plan.facts):
        return settings
    what = f"kubelet.config.evictionHard turns off the default threshold for {dropped[0]}"
    if not plan.corrects(Correction.KUBELET_EVICTION_DEFAULTS, what):
        return settings
    was_misled = "evictionHard" in merged_settings(theirs)
    if was_misled and not plan.corrects(Correction.KUBELET_OWN_DROP_IN, what):
        return settings
    return settings | {"evictionHard": _EVICTION_DEFAULTS | ours}


def _rivals(facts: HostFacts, settings: Document, theirs: dict[str, Document]) -> dict[Line, str]:
    return {
        line_with(facts.tree, path, key): f"kubelet.config.{key}"
        for path, document in theirs.items()
        if path.endswith(".conf")
        for key in sorted(settings.keys() & document.keys() - _TYPE.keys())
        if merge_patch(document[key], settings[key]) != merge_patch(settings[key], document[key])
    }


def _why_unread(facts: HostFacts, settings: Document) -> tuple[str, str] | None:
    """What keeps the kubelet from using these settings, and the fix."""
    if KUBELET in facts.command_lines and not facts.flag(KUBELET, "--config", "--config-dir"):
        return "the kubelet reads no config file", f"start it with --config={_DEFAULT_CONFIG}"
    for name, value in _fields(settings):
        words = re.sub(r"\.|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "-", name)
        flag = _IRREGULAR_FLAGS.get(name, f"--{words.lower()}")
        given = facts.flag(KUBELET, flag, *(["-v"] if flag == "--v" else []))
        # Feature gates are the one flag that is merged with the file.
        if given is None or name == "featureGates":
            continue
        if (given or "true").lower() != str(value).lower():
            return f"the kubelet's flag {flag} overrides kubelet.config.{name}", "remove the flag"
    return None


def _fields(settings: Document, section: str = "") -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if isinstance(value, dict) and (section or name in _SECTIONS):
            yield from _fields(value, f"{section}{name}.")
        else:
            yield section + name, value
