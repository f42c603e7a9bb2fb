"""The running side of a host: its kernel, units and daemons. A directory root has none."""

import logging
import re
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

from nodesmith.agent.boot import update_boot
from nodesmith.agent.checkpoints import remove_stale_checkpoints
from nodesmith.agent.commands import NOT_FOUND, HostCommands
from nodesmith.agent.daemons import Daemon, find_daemons
from nodesmith.agent.docker import DOCKER_RESTART, Drain, restart_refusal, stops_containers
from nodesmith.agent.modules import UNLOADED, Modules
from nodesmith.agent.root import Root
from nodesmith.agent.staticpods import probes
from nodesmith.agent.staticpods.setup import KubeletSetup
from nodesmith.agent.sysctls import read_sysctl, set_sysctl
from nodesmith.agent.system_store import rebuild_bundle
from nodesmith.agent.systemd import Systemd, see_log
from nodesmith.agent.trees import RootTree
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.boot import BOOT_TOOLS
from nodesmith.config.linux.facts import HostFacts, table
from nodesmith.config.linux.k3s import K3S_UNITS
from nodesmith.config.linux.kubelet import KUBELET, KUBELET_UNIT
from nodesmith.config.linux.plan import ON_UNITS, Action, PlannedFile, Verb, least
from nodesmith.config.linux.runtimes import CONTAINERD, containerd_config, cri_disabled
from nodesmith.config.linux.syntax import Syntax
from nodesmith.config.linux.system_trust import FAMILIES
from nodesmith.formats.redact import KnownSecrets
from nodesmith.store.kube.kubeconfig import Connection

log = logging.getLogger(__name__)

REBOOT_SENTINEL = "/run/reboot-required"  # kured's default, by way of /var/run
_KUBELET_SECONDS = 60
_KUBELET_UNITS = (KUBELET_UNIT, *K3S_UNITS)
_FAILED_CRI = re.compile(r"^(io\.containerd\.cri\.v1\s|\S+\s+cri\s).*\berror\s*$", re.M)


class LiveHost:
    def __init__(
        self,
        root: Root,
        commands: HostCommands,
        *,
        settle: float = 2.0,
        login: Connection | None = None,
    ) -> None:
        """A unit that was started is watched for `settle` seconds. `login` opens the kubelet."""
        self.root = root
        self.login = login
        self.systemd = Systemd(commands)
        self.modules = Modules(root, commands)
        self.commands = commands
        self.settle = settle
        self._version: tuple[int | None, tuple[int, ...] | None] | None = None

    def keep_secret(self, secrets: KnownSecrets) -> None:
        """Masks these in what failing commands say from now on."""
        self.commands.secrets = secrets

    def boot_id(self) -> str:
        return (self.root.content("/proc/sys/kernel/random/boot_id") or b"").decode().strip()

    def daemons(self) -> dict[str, Daemon]:
        return find_daemons(self.root.directory / "proc")

    def facts(self, daemons: Mapping[str, Daemon] | None = None) -> HostFacts:
        """The host as its programs see it now."""
        daemons = self.daemons() if daemons is None else daemons
        return HostFacts(
            tree=RootTree(self.root),
            live=True,
            command_lines={program: daemon.argv for program, daemon in daemons.items()},
            containerd_version=self._containerd_version(daemons.get(CONTAINERD.program)),
        )

    def addresses(self, name: str) -> list[str]:
        """Resolves a name on the host. A pod has only the resolv.conf and hosts of its start."""
        with suppress(ValueError):
            return [str(ip_address(name))]
        done = self.commands.run("getent", "ahosts", "--", name)
        if done.returncode == NOT_FOUND:
            return [name]
        if found := re.findall(r"^(\S+)\s+STREAM", done.stdout, re.M):
            return found
        raise socket.gaierror(socket.EAI_NONAME, name)

    def docker_refusal(self, actions: Collection[Action], drain: Drain) -> Fault | None:
        """Why these actions must not run yet, if they make Docker stop its containers."""
        restarts = DOCKER_RESTART in least(set(actions)) and self.needed([DOCKER_RESTART])
        if restarts and stops_containers(self.commands):
            return restart_refusal(self.commands, drain)
        return None

    def enablement(self, unit: str) -> str:
        return self.systemd.state(unit).enablement

    def sysctl(self, name: str) -> str:
        return read_sysctl(self.root, name)

    def request_reboot(self) -> None:
        if self.root.read(REBOOT_SENTINEL) is None:
            self.root.write(REBOOT_SENTINEL, PlannedFile(b"nodesmith needs a reboot\n"))

    def needed(self, actions: Sequence[Action]) -> list[Action]:
        """Drops try-restarts of stopped units before a change, so a rollback revives a crash."""
        return [
            action
            for action in actions
            if action.verb is not Verb.TRY_RESTART or self.systemd.state(action.target).running
        ]

    def disable_first(self, units: Mapping[str, str]) -> None:
        """Disables units before files change, as systemd needs the file of a unit for that."""
        for unit, wanted in units.items():
            if wanted.startswith("disabled") and self.systemd.state(unit).file != "masked":
                self.systemd.set_enablement(unit, wanted)

    def has(self, action: Action) -> bool:
        """Whether the unit that an action names, if any, exists."""
        return action.verb not in ON_UNITS or self.systemd.state(action.target).exists

    def steps(
        self,
        actions: Sequence[Action],
        sysctls: Mapping[str, str],
        units: Mapping[str, str],
        removed: list[str],
        *,
        modules: Mapping[str, str] | None = None,
        arguments: Sequence[str] = (),
        leaving: Collection[str] = (),
    ) -> Iterator[tuple[Action | None, Callable[[], object]]]:
        """Yields the calls that make changed files take effect and check it, with their actions."""

        def setting(setter: Callable[[str, str], None], name: str, value: str) -> None:
            try:
                setter(name, value)
            except Fault:
                # Some only go one way, or start at a value that cannot be written.
                if name not in leaving:
                    raise
                log.warning("%s keeps its value until the next boot", name)

        started: list[str] = []
        # A module brings sysctls and devices with it, so it comes first and goes last.
        unloading = [name for name, value in (modules or {}).items() if value == UNLOADED]
        for name, value in (modules or {}).items():
            if name not in unloading:
                yield None, partial(setting, self.modules.set, name, value)
        for name, value in sysctls.items():
            yield None, partial(setting, partial(set_sysctl, self.root), name, value)
        for action in actions:
            if action.verb is Verb.UPDATE_BOOT:
                yield (
                    action,
                    partial(update_boot, BOOT_TOOLS[action.target], self.commands, arguments),
                )
            elif units.get(action.target) != "disabled":
                yield action, partial(self._perform, action, removed, started)
        for unit, wanted in units.items():
            yield None, partial(self._set_enablement, unit, wanted, started, unit in leaving)
        for name in unloading:
            yield None, partial(self.modules.set, name, UNLOADED)
        yield None, partial(self.systemd.require_steady, started, self.settle)

    def _perform(self, action: Action, removed: list[str], started: list[str]) -> None:
        if any(path.endswith(f"/{action.target}") for path in removed) and not self.has(action):
            return  # the unit left with the file that names it
        log.info("%s", action)
        if action.verb is Verb.UPDATE_TRUST:
            rebuild_bundle(FAMILIES[action.target], self.root, self.commands, removed)
        elif action.verb is Verb.DAEMON_RELOAD:
            self.systemd.daemon_reload()
        elif action.verb is Verb.RELOAD:
            self.systemd.reload(action.target)
        elif action.verb in ON_UNITS:
            if action.target in _KUBELET_UNITS:
                with suppress(ConfigError):  # a config that cannot be read must not stop a rollback
                    remove_stale_checkpoints(self.root)
            self.systemd.restart(action.target)
            if action.target == CONTAINERD.unit:  # it tells systemd when it is up
                self._require_cri(self.facts())
            elif action.target not in _KUBELET_UNITS or not self._wait_for_kubelet(action.target):
                started.append(action.target)

    def _require_cri(self, facts: HostFacts) -> None:
        """Checks the CRI plugin, as containerd runs on when that plugin rejects the config."""
        if cri_disabled(facts):
            return
        address = table(facts.document(containerd_config(facts), Syntax.TOML), "grpc").get(
            "address"
        )
        options = [f"--address={address}"] if address else []
        if _FAILED_CRI.search(self.commands.run("ctr", *options, "plugins", "ls").stdout):
            seen = "containerd started without its CRI plugin"
            raise Fault(Reason.APPLY_FAILED, seen, see_log(CONTAINERD.unit))

    def _wait_for_kubelet(self, unit: str) -> bool:
        """Waits until the kubelet passes /healthz. Returns False if it serves no such endpoint."""
        deadline = time.monotonic() + _KUBELET_SECONDS
        while time.monotonic() < deadline:
            self.systemd.require_not_crashed(unit)
            facts = self.facts()
            if (address := KubeletSetup.of(facts).healthz) is None:
                return False
            url = f"http://{probes.address(*address)}/healthz"
            with suppress(OSError):
                if (unit in K3S_UNITS or KUBELET in facts.command_lines) and probes.get(
                    url, None, timeout=2
                ).code == 200:
                    return True
            time.sleep(0.25)
        seen = f"the kubelet did not pass /healthz within {_KUBELET_SECONDS} s of its restart"
        raise Fault(Reason.APPLY_FAILED, seen, see_log(unit))

    def _set_enablement(self, unit: str, wanted: str, started: list[str], leaves: bool) -> None:
        if leaves and not self.systemd.state(unit).exists:
            return  # its package has been removed since
        if self.systemd.set_enablement(unit, wanted):
            started.append(unit)

    def _containerd_version(self, daemon: Daemon | None) -> tuple[int, ...] | None:
        process = daemon.start_ticks if daemon else None
        if self._version is None or self._version[0] != process:
            output = self.commands.run(CONTAINERD.program, "--version").stdout
            found = re.search(r"\sv?(\d+)\.(\d+)\.", output)
            self._version = process, (int(found[1]), int(found[2])) if found else None
        return self._version[1]
