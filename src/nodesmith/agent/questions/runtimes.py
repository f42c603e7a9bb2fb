"""Asks each container runtime where it looks for registries."""

import posixpath
import time
from collections.abc import Iterator
from contextlib import suppress

from nodesmith.agent.questions.asking import Answer, Asked, not_in_use
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.linux.containerd_config import dumped_path, registry_settings
from nodesmith.config.linux.containerd_hosts import ca_files, hosts_document, mirror_table, origin
from nodesmith.config.linux.registries import hosts_directories
from nodesmith.config.linux.runtimes import CONTAINERD, DOCKER, ContainerRuntime, containerd_config
from nodesmith.config.linux.syntax import Document, Syntax, load


def ask_runtimes(asked: Asked) -> Iterator[Answer]:
    """CRI-O is not asked, as it has no way to tell its registries."""
    if not (asked.config.mirrors or asked.config.trust.registries):
        return
    for runtime in asked.runtimes:
        if runtime.name in asked.plan.unread:
            continue
        if runtime == CONTAINERD:
            yield Answer("registry", runtime.name, _of_containerd(asked))
        elif runtime == DOCKER:
            yield Answer("registry", runtime.name, _of_docker(asked))
        elif runtime.is_k3s:
            yield Answer("registry", runtime.name, next(_of_k3s(asked, runtime), None))


def _of_containerd(asked: Asked) -> Fault | None:
    """containerd merges and migrates its own config here, whatever we take it to do."""
    config, directory = (
        containerd_config(asked.facts),
        registry_settings(asked.facts).directories[0],
    )

    def printed(verb: str) -> Document:
        text = asked.output(asked.daemons[CONTAINERD.program].argv[0], "-c", config, "config", verb)
        return load(Syntax.TOML, (text or "").encode())

    with suppress(ValueError):
        dump, has_default = printed("dump"), (asked.facts.containerd_version or ()) >= (2, 2)
        # From 2.2.2 the plugin fills the default in as it starts, so neither command shows it.
        is_filled_in = has_default and not dumped_path(dump) and not dumped_path(printed("default"))
        first = dumped_path(dump, is_filled_in=is_filled_in).partition(":")[0]
        if dump and posixpath.normpath(f"/{first.lstrip('/')}") != directory:
            seen = f"`containerd config dump` shows that containerd does not read {directory}"
            fix = f"run `containerd config migrate`, and put what it prints into {config}"
            return Fault(Reason.RUNTIME_NOT_READING, seen, fix)
    return None


def _of_docker(asked: Asked) -> Fault | None:
    wanted, missing = asked.config.mirrors.get("docker.io", ()), []
    for wait in (0, asked.machine.settle) if wanted else ():
        time.sleep(wait)  # a reload only sends a signal
        said = asked.output("docker", "info", '--format={{join .RegistryConfig.Mirrors " "}}')
        if said is None:
            return not_in_use("Docker does not answer `docker info`", DOCKER.unit)
        found = [url.rstrip("/") for url in said.split()]
        if not (missing := [url for url in wanted if url not in found]):
            break
    return not_in_use(f"Docker lacks the mirror {missing[0]}", DOCKER.unit) if missing else None


def _of_k3s(asked: Asked, runtime: ContainerRuntime) -> Iterator[Fault]:
    """Reads the files that k3s has made of registries.yaml for its containerd."""
    directories = hosts_directories(asked.facts, runtime)

    def unheeded(what: str) -> Fault:
        return not_in_use(f"{runtime.name} has not put {what} into {directories[0]}", runtime.unit)

    for registry in asked.config.trust.registries:
        if not ca_files(hosts_document(asked.facts, directories, registry)):
            yield unheeded(f"the CA of {registry}")
    for registry, urls in asked.config.mirrors.items():
        document = hosts_document(asked.facts, directories, registry)
        for url in urls:
            if url != origin(registry) and mirror_table(document, url) is None:
                yield unheeded(f"the mirror {url}")
