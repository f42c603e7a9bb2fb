"""Withdraws roots from a host, whoever installed them.

The family's tool is told in its own way, so that later runs of it keep the roots out. Any other
file that Go or a runtime reads loses those certificates, and goes if it has no others.
"""

import posixpath
from contextlib import suppress
from dataclasses import replace

from nodesmith.config.distrust import without_keys
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux import trust_files
from nodesmith.config.linux.containerd_config import naming_a_ca, registry_settings
from nodesmith.config.linux.containerd_hosts import ca_files
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import MemoryTree, table
from nodesmith.config.linux.k3s import find_k3s
from nodesmith.config.linux.plan import HEADER, Action, HostPlan, PlannedFile, PlannedPath, Verb
from nodesmith.config.linux.runtimes import CONTAINERD
from nodesmith.config.linux.syntax import Document, Syntax, edit, load
from nodesmith.config.linux.system_trust import (
    DEBIAN,
    FLATCAR,
    family_of,
    is_hash_link,
    is_under,
    reloading,
    remove_opposites,
)
from nodesmith.config.linux.trust_files import content_of, link_chain
from nodesmith.formats.digest import short_digest
from nodesmith.formats.x509.roots import SYSTEM_DIRECTORIES
from nodesmith.trust.certificates import parse_bundle
from nodesmith.trust.keys import keys_in

_SELECTION = "/etc/ca-certificates.conf"
_SHIPPED = "/usr/share/ca-certificates"
_COPIES = "/etc/nodesmith"  # not beside a config, where containerd might import them
_OWN_MODE = 0o7777  # masked by the mode of the file that is edited


def render_distrust(plan: HostPlan, pem: str) -> None:
    """Call it after the registries are rendered, as it corrects their hosts.toml."""
    if not pem:
        return
    plan.distrusted = keys_in(pem)
    withdrawal = _Withdrawal(plan)
    withdrawal.block(pem)
    if withdrawal.family is DEBIAN:
        withdrawal.from_debian_sources()
    elif withdrawal.family is not FLATCAR:  # its anchors are among the system files
        family = withdrawal.family
        remove_opposites(plan, [family.anchors], pem, reloading(family, plan.facts))
    withdrawal.from_system_files()
    facts = replace(plan.facts, tree=withdrawal.tree)
    for directory in trust_files.registry_directories(facts):
        withdrawal.from_registry(directory)
    settings = registry_settings(facts)
    registry = "plugins", settings.plugin, "registry"
    withdrawal.from_config(settings.file, Syntax.TOML, CONTAINERD.unit, *registry)
    if k3s := find_k3s(facts):
        with suppress(ConfigError):  # the evidence names that file, and the rest must not wait
            withdrawal.from_config(k3s.registries, Syntax.YAML, k3s.unit)


class _Withdrawal:
    def __init__(self, plan: HostPlan) -> None:
        planned = {path: wanted.entry for path, wanted in plan.files.items()}
        contents = {path: e.content for path, e in planned.items() if isinstance(e, PlannedFile)}
        self.tree = MemoryTree(contents, plan.facts.tree)
        self.family = family_of(plan.facts, "trust.distrust")
        self._plan = plan
        self._reload = reloading(self.family, plan.facts)
        # Each canonical path that will no longer give the roots, and whether it gives nothing.
        self._handled: dict[str, bool] = {}

    def block(self, pem: str) -> None:
        """Lists each root where the family blocks it, or else keeps a record of it."""
        directories = [*filter(self.tree.exists, self.family.blocked)] or self.family.blocked[:1]
        for certificate in parse_bundle(pem, "trust.distrust").certificates:
            for directory in directories:
                path = self.family.block(directory, certificate.sha256)
                self._plan.add(path, PlannedFile(certificate.pem.encode()), *self._reload)
                self._plan.blocks.append(path)

    def from_debian_sources(self) -> None:
        selection = load(Syntax.SELECTION, content_of(self.tree, _SELECTION))
        wanted = dict(selection)
        for name in filter(selection.get, selection):
            path = f"{_SHIPPED}/{name}"
            if not self._holds_root(path):
                continue
            if keys_in(content_of(self.tree, path)) - self._plan.distrusted:
                self._withdraw(path, *self._reload)
                continue
            wanted[name] = False
            # The tool removes this link. One that it named otherwise, it leaves behind.
            link = f"/etc/ssl/certs/{posixpath.basename(name).removesuffix('.crt')}.pem"
            if self._plan.facts.live and self.tree.link_target(link):
                self._handled[self.tree.canonical(link)] = True
        if wanted != selection:
            self._plan.edit(_SELECTION, Syntax.SELECTION, wanted, *self._reload, mode=0o666)
            self._plan.files[_SELECTION] = replace(self._plan.files[_SELECTION], withdraws=True)
        for path in trust_files.files_under(self.tree, self.family.anchors):
            if path.endswith(".crt") and self._holds_root(path):
                self._withdraw(path, *self._reload)

    def from_system_files(self) -> None:
        holders = filter(self._holds_root, trust_files.system_files(self.tree))
        # A link comes after its target, and then needs no change of its own.
        for chain in sorted((link_chain(self.tree, path) for path in holders), key=len):
            path, live = chain[0], self._plan.facts.live
            rehashed = live and self.family is FLATCAR and is_hash_link(path) and len(chain) > 1
            if self._outcome(chain) is not None or rehashed:
                continue
            if self.family is FLATCAR and is_under(chain[-1], _SHIPPED):
                # Flatcar makes a missing link again at each boot, so a file takes its place.
                rest = self._other_certificates(path)
                self._put(path, PlannedFile(HEADER.encode() + rest), *self._reload)
                self._handled[path] = not rest
            else:
                self._withdraw(path, *self._reload)

    def from_registry(self, directory: str) -> None:
        """Runtimes read these at each pull, and containerd fails on a CA file with no CA in it."""
        for path in trust_files.loose_files(self.tree, directory):
            if self._is_unfit(path):
                self._withdraw(path)
        hosts = trust_files.hosts_file(self.tree, directory)
        changed = False
        for server in trust_files.server_tables(hosts):
            named = ca_files(server)
            kept = [name for given in named if (name := self._ca_file(directory, given))]
            if kept != named:
                changed = True
                del server["ca"]
                server |= {"ca": kept} if kept else {}
        if changed:
            self._rewrite(f"{directory}/hosts.toml", Syntax.HOSTS, hosts)

    def from_config(self, path: str, syntax: Syntax, unit: str, *keys: str) -> None:
        """Corrects each `ca_file` under `keys`. One that has gone would fail every pull."""
        document = replace(self._plan.facts, tree=self.tree).document(path, syntax)
        named = ((tls, str(tls["ca_file"])) for tls in naming_a_ca(table(document, *keys)))
        unfit = [(tls, name) for tls, name in named if name[0] == "/" and self._is_unfit(name)]
        what = f"{path} names a ca_file with a distrusted CA"
        if not unfit or not self._plan.corrects(Correction.DISTRUST_IN_CA_FILES, what):
            return
        for tls, name in unfit:
            tls["ca_file"] = self._ca_file(_COPIES, name)
            if tls["ca_file"] is None:
                del tls["ca_file"]
        self._rewrite(path, syntax, document, Action(Verb.TRY_RESTART, unit))

    def _rewrite(self, path: str, syntax: Syntax, wanted: Document, *actions: Action) -> None:
        mode = self._plan.facts.mode_for_copy(path) if self.tree.link_target(path) else _OWN_MODE
        planned = self._plan.files.get(path, PlannedPath(PlannedFile(b"", mode), syntax=syntax))
        assert isinstance(planned.entry, PlannedFile)
        entry = replace(planned.entry, content=edit(syntax, content_of(self.tree, path), wanted))
        actions = tuple(dict.fromkeys(planned.actions + actions))
        self._plan.files[path] = replace(planned, entry=entry, actions=actions, withdraws=True)

    def _is_unfit(self, path: str) -> bool:
        """Whether a runtime would find a distrusted root in this CA file, or no CA at all."""
        outcome = self._outcome(link_chain(self.tree, path))
        return bool(outcome) or (outcome is None and self._holds_root(path)) or self._is_gone(path)

    def _ca_file(self, directory: str, name: str) -> str | None:
        """What a runtime's config should name in place of this CA file."""
        path = posixpath.join(directory, name)
        if not self._is_unfit(path):
            return name
        if self._outcome(link_chain(self.tree, path)) or self._is_gone(path):
            return None
        # The file may serve other programs too, so containerd gets a copy of what is left.
        copy, rest = (
            f"{directory}/nodesmith-{short_digest(path)}.pem",
            self._other_certificates(path),
        )
        if rest and copy not in self._plan.files:
            self._put(copy, PlannedFile(rest))
        return copy if rest else None

    def _withdraw(self, path: str, *actions: Action) -> None:
        path = self.tree.canonical(path)
        if path in self._handled:
            return
        rest = without_keys(content_of(self.tree, path), self._plan.distrusted)
        if self.tree.link_target(path):  # its target is not ours to edit, and may hold a key
            rest = self._other_certificates(path)
            self._put(path, PlannedFile(rest) if rest else None, *actions)
        elif b"-----BEGIN" in rest:
            self._put(path, PlannedFile(rest, _OWN_MODE), *actions, syntax=Syntax.PEM)
        else:
            self._put(path, None, *actions)
        self._handled[path] = not keys_in(rest)

    def _put(
        self, path: str, entry: PlannedFile | None, *actions: Action, syntax: Syntax | None = None
    ) -> None:
        self._plan.add(path, entry, *actions)
        self._plan.files[path] = replace(self._plan.files[path], syntax=syntax, withdraws=True)

    def _outcome(self, chain: list[str]) -> bool | None:
        """Whether a path will give no certificate; None if nothing is done to it so far."""
        for path in chain:
            if path in self._handled:
                return self._handled[path]
        if self._plan.facts.live and any(map(self.family.generates, chain)):
            return keys_in(content_of(self.tree, chain[0])) <= self._plan.distrusted
        return None

    def _is_gone(self, path: str) -> bool:
        """Whether it led to a root in the system store, before the family's tool removed that."""
        end = link_chain(self.tree, path)[-1]
        in_store = is_under(end, *SYSTEM_DIRECTORIES) or self.family.generates(end)
        return in_store and not self.tree.exists(end)

    def _holds_root(self, path: str) -> bool:
        return not self._plan.distrusted.isdisjoint(keys_in(content_of(self.tree, path)))

    def _other_certificates(self, path: str) -> bytes:
        blocks = load(Syntax.PEM, content_of(self.tree, path))
        others = (block for block in blocks if keys_in(block) - self._plan.distrusted)
        return "".join(f"{block}\n" for block in others).encode()
