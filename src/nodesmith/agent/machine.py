"""The running side of a host: its kernel, units and daemons. A directory root has none."""

import http.client
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial

from nodesmith.agent.commands import Commands
from nodesmith.agent.daemons import Daemon, find_daemons
from nodesmith.agent.root import Root
from nodesmith.agent.system_store import SystemStore
from nodesmith.agent.systemd import Systemd
from nodesmith.agent.trees import RootTree
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.linux.facts import HostFacts, table
from nodesmith.config.linux.kubelet import KUBELET, KUBELET_UNIT, health_address
from nodesmith.config.linux.plan import Action, File, Verb
from nodesmith.config.linux.runtimes import CONTAINERD, containerd_config, cri_disabled
from nodesmith.config.linux.syntax import Syntax
from nodesmith.config.linux.system_trust import FAMILIES

log = logging.getLogger(__name__)

REBOOT_SENTINEL = "/run/reboot-required"  # kured's default, by way of /var/run
_RESTARTS = (Verb.TRY_RESTART, Verb.RESTART)


class Machine:
    def __init__(
        self, root: Root, commands: Commands, *, settle: float = 2.0, patience: float = 60.0
    ) -> None:
        """A started unit is watched for `settle` seconds; the kubelet has `patience` to answer."""
        self.root = root
        self.systemd = Systemd(commands)
        self._commands = commands
        self._settle = settle
        self._patience = patience
        self._version: tuple[int | None, tuple[int, ...] | None] | None = None

    def boot_id(self) -> str:
        return (self.root.content("/proc/sys/kernel/random/boot_id") or b"").decode().strip()

    def daemons(self) -> dict[str, Daemon]:
        return find_daemons(self.root.directory / "proc")

    def facts(self, daemons: Mapping[str, Daemon]) -> HostFacts:
        """The host as its programs see it now."""
        return HostFacts(
            tree=RootTree(self.root),
            live=True,
            command_lines={program: daemon.argv for program, daemon in daemons.items()},
            containerd_version=self._containerd_version(daemons.get(CONTAINERD.program)),
        )

    def system_store(self, family: str) -> SystemStore:
        return SystemStore(FAMILIES[family], self.root, self._commands)

    def enablement(self, unit: str) -> str:
        return self.systemd.state(unit).enablement

    def sysctl(self, name: str) -> str:
        """Empty where the kernel has no such setting."""
        with suppress(PermissionError):  # a write-only one
            return " ".join((self.root.content(_sysctl_path(name)) or b"").decode().split())
        return ""

    def request_reboot(self) -> None:
        if self.root.read(REBOOT_SENTINEL) is None:
            self.root.write(REBOOT_SENTINEL, File(b"nodesmith needs a reboot\n"))

    def needed(self, actions: Sequence[Action]) -> list[Action]:
        """Decided before a change, so that its undoing also revives what it crashed."""
        return [
            action
            for action in actions
            if action.verb is not Verb.TRY_RESTART or self.systemd.state(action.target).running
        ]

    def stand_down(self, units: Mapping[str, str]) -> None:
        """systemd can disable a unit only while its file is there."""
        for unit, wanted in units.items():
            if wanted.startswith("disabled"):
                self.systemd.set_enablement(unit, wanted)

    def converge(
        self,
        actions: Sequence[Action],
        sysctls: Mapping[str, str],
        units: Mapping[str, str],
        removed: list[str],
    ) -> None:
        """Make changed files take effect, and check that they did. Raises Fault."""
        for step in self._steps(actions, sysctls, units, removed):
            step()

    def undo(
        self, actions: Sequence[Action], sysctls: Mapping[str, str], units: Mapping[str, str]
    ) -> list[Fault]:
        """The same, for restored files. One step's failure must not keep the rest from running."""
        problems = []
        for step in self._steps([*filter(self.has, actions)], sysctls, units, []):
            try:
                step()
            except Fault as fault:
                problems.append(fault)
        return problems

    def has(self, action: Action) -> bool:
        """Whether the unit that an action names, if any, exists."""
        names_unit = action.verb in (*_RESTARTS, Verb.RELOAD)
        return not names_unit or self.systemd.state(action.target).exists

    def _steps(
        self,
        actions: Sequence[Action],
        sysctls: Mapping[str, str],
        units: Mapping[str, str],
        removed: list[str],
    ) -> Iterator[Callable[[], object]]:
        started: list[str] = []
        for name, value in sysctls.items():
            yield partial(self._set_sysctl, name, value)
        for action in actions:
            if units.get(action.target) != "disabled":
                yield partial(self._perform, action, removed, started)
        for unit, wanted in units.items():
            yield partial(self._set_enablement, unit, wanted, started)
        yield partial(self.systemd.require_steady, started, self._settle)

    def _perform(self, action: Action, removed: list[str], started: list[str]) -> None:
        log.info("%s", action)
        if action.verb is Verb.UPDATE_TRUST:
            self.system_store(action.target).update(removed)
        elif action.verb is Verb.DAEMON_RELOAD:
            self.systemd.daemon_reload()
        elif action.verb is Verb.RELOAD:
            self.systemd.reload(action.target)
        elif action.verb is Verb.RESTART or (action.verb is Verb.TRY_RESTART and self.has(action)):
            self.systemd.restart(action.target)
            if action.target == CONTAINERD.unit:  # it tells systemd when it is up
                self._require_cri()
            elif not (action.target == KUBELET_UNIT and self._wait_kubelet_healthy()):
                started.append(action.target)

    def _set_enablement(self, unit: str, wanted: str, started: list[str]) -> None:
        if self.systemd.set_enablement(unit, wanted):
            started.append(unit)

    def _set_sysctl(self, name: str, value: str) -> None:
        if not value and not self.sysctl(name):
            return
        try:
            if self.sysctl(name) != value:
                self.root.overwrite(_sysctl_path(name), f"{value}\n".encode())
        except FileNotFoundError:
            problem = "this kernel has no such setting; correct the name, or load its module"
        except OSError as error:
            problem = f"the kernel refused {value!r} ({error.strerror}); correct or remove it"
        else:
            found = self.sysctl(name)
            if not found or _same_sysctl(value, found):
                return
            problem = f"it reads back as {found!r}, not {value!r}; use one that the kernel keeps"
        raise Fault(Reason.APPLY_FAILED, f"sysctls[{name}]: {problem}")

    def _require_cri(self) -> None:
        """containerd runs on, and reports success, when its CRI plugin rejects the config."""
        facts = self.facts(self.daemons())
        if cri_disabled(facts):
            return
        address = table(facts.document(containerd_config(facts), Syntax.TOML), "grpc").get(
            "address"
        )
        options = [f"--address={address}"] if address else []
        listing = self._commands.run("ctr", *options, "plugins", "ls").output
        if re.search(r"^(io\.containerd\.cri\.v1\s|\S+\s+cri\s).*\berror\s*$", listing, re.M):
            raise Fault(
                Reason.APPLY_FAILED,
                "containerd started without its CRI plugin; "
                "read `journalctl -u containerd` on the host, and correct the layer",
            )

    def _wait_kubelet_healthy(self) -> bool:
        """False if it serves no health endpoint to ask."""
        deadline = time.monotonic() + self._patience
        while True:
            self.systemd.require_not_crashed(KUBELET_UNIT)
            daemons = self.daemons()
            if (address := health_address(self.facts(daemons))) is None:
                return False
            if KUBELET in daemons and _answers(*address):
                return True
            if time.monotonic() > deadline:
                raise Fault(
                    Reason.APPLY_FAILED,
                    f"the kubelet did not pass /healthz within {self._patience:g} s of its restart; "
                    "read `journalctl -u kubelet` on the host, and correct the layer",
                )
            time.sleep(0.25)

    def _containerd_version(self, daemon: Daemon | None) -> tuple[int, ...] | None:
        process = daemon.start_ticks if daemon else None
        if self._version is None or self._version[0] != process:
            output = self._commands.run(CONTAINERD.program, "--version").output
            found = re.search(r"\sv?(\d+)\.(\d+)\.", output)
            self._version = process, (int(found[1]), int(found[2])) if found else None
        return self._version[1]


def _sysctl_path(name: str) -> str:
    # As sysctl(8) reads it: if a dot comes first, a slash stands for a dot inside a name.
    dotted = "." in name.partition("/")[0]
    return "/proc/sys/" + (name.translate(str.maketrans("./", "/.")) if dotted else name)


def _same_sysctl(written: str, found: str) -> bool:
    """The kernel answers in decimal, and keeps the later numbers of a list that was set in part."""

    def meaning(word: str) -> int | str:
        with suppress(ValueError):
            return int(word, 8 if re.fullmatch(r"0\d+", word) else 0)
        return word

    words = written.split()
    return list(map(meaning, words)) == list(map(meaning, found.split()[: len(words)]))


def _answers(host: str, port: int) -> bool:
    with (
        suppress(OSError, http.client.HTTPException),
        closing(http.client.HTTPConnection(host, port, timeout=2)) as connection,
    ):
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    return False
