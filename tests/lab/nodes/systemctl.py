"""A stand-in for systemd on lab nodes. It really starts, stops and reports services.

As systemd does, it reads units and their drop-ins when it first needs them and again only at
`daemon-reload`, and waits for a `Type=notify` service. It never restarts a service that exits.
Every call is appended to /var/log/systemctl.log.
"""

import argparse
import contextlib
import fcntl
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

UNITS = Path("/etc/systemd/system")
WANTED = UNITS / "multi-user.target.wants"
STATE = Path("/run/lab/units")
TIMEOUT = 90


class Unit:
    def __init__(self, name):
        self.name = name if "." in name else f"{name}.service"
        self.file = UNITS / self.name
        self.loaded = STATE / f"{self.name}.loaded"
        self.record = STATE / f"{self.name}.json"

    def load(self):
        files = [self.file, *sorted(UNITS.glob(f"{self.name}.d/*.conf"))]
        self.loaded.write_text("\n".join(file.read_text() for file in files))

    def values(self, key):
        if not self.loaded.exists():
            self.require_file()
            self.load()
        found = []
        for value in re.findall(rf"^{key}=(.*)$", self.loaded.read_text(), re.MULTILINE):
            found = [*found, value.replace("%%", "%")] if value else []
        return found

    def require_file(self):
        if not self.file.exists():
            print(f"Unit {self.name} not found.", file=sys.stderr)
            sys.exit(5)

    def environment(self):
        words = [word for line in self.values("Environment") for word in shlex.split(line)]
        for name in self.values("EnvironmentFile"):
            with contextlib.suppress(FileNotFoundError):
                words += shlex.split(Path(name.lstrip("-")).read_text(), comments=True)
        return {"PATH": os.environ["PATH"], **dict(word.split("=", 1) for word in words)}

    def spawn(self, line, environment):
        line = re.sub(r"\$\{?(\w+)\}?", lambda match: environment.get(match[1], ""), line)
        with Path("/var/log", self.name.removesuffix(".service") + ".log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(
                shlex.split(line), env=environment, cwd="/", start_new_session=True, **streams
            )

    def properties(self):
        record = json.loads(self.record.read_text()) if self.record.exists() else {}
        pid = record.get("pid", 0)
        state = "inactive" if not record else "active" if not pid or alive(pid) else "failed"
        return {
            "Id": self.name,
            "LoadState": "loaded" if self.file.exists() else "not-found",
            "ActiveState": state,
            "SubState": {"active": "running", "inactive": "dead", "failed": "failed"}[state],
            "UnitFileState": "enabled" if (WANTED / self.name).is_symlink() else "disabled",
            "MainPID": pid if state == "active" else 0,
            "NRestarts": 0,
            "InvocationID": record.get("invocation", ""),
            "ExecMainStartTimestampMonotonic": record.get("started", 0),
            "ActiveEnterTimestampMonotonic": record.get("started", 0),
        }

    def active(self):
        return self.properties()["ActiveState"] == "active"

    def remember(self, pid):
        record = {"pid": pid, "started": time.monotonic_ns() // 1000}
        self.record.write_text(json.dumps({**record, "invocation": os.urandom(16).hex()}))

    def start(self):
        if self.active():
            return
        commands, kind = self.values("ExecStart"), self.values("Type")[-1:]
        if not commands:  # a timer or a target
            self.remember(0)
            return
        address = f"/run/lab/notify-{os.getpid()}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifications:
            notifications.bind(address)
            extra = {"NOTIFY_SOCKET": address} if kind == ["notify"] else {}
            process = self.spawn(commands[-1], self.environment() | extra)
            self.remember(process.pid)
            failed = bool(extra) and not notified(notifications, process)
        Path(address).unlink()
        if failed or (kind == ["oneshot"] and process.wait()):
            sys.exit(f"Job for {self.name} failed because the control process exited with error.")
        if kind == ["oneshot"]:
            self.record.unlink()

    def stop(self):
        if pid := self.properties()["MainPID"]:
            os.kill(pid, signal.SIGTERM)
            deadline = time.monotonic() + TIMEOUT
            while alive(pid):
                if time.monotonic() > deadline:
                    os.kill(pid, signal.SIGKILL)
                time.sleep(0.02)
        self.record.unlink(missing_ok=True)

    def restart(self):
        self.stop()
        self.start()

    def try_restart(self):
        self.require_file()
        if self.active():
            self.restart()

    def reload(self):
        if not (self.active() and self.values("ExecReload")):
            sys.exit(f"Failed to reload {self.name}: it is not active, or has no ExecReload.")
        environment = self.environment() | {"MAINPID": str(self.properties()["MainPID"])}
        if self.spawn(self.values("ExecReload")[-1], environment).wait():
            sys.exit(f"Job for {self.name} failed.")

    def reload_or_restart(self):
        (self.reload if self.active() and self.values("ExecReload") else self.restart)()

    def reset_failed(self):
        if not self.active():
            self.record.unlink(missing_ok=True)

    def enable(self):
        self.require_file()
        self.disable()
        (WANTED / self.name).symlink_to(self.file)

    def disable(self):
        (WANTED / self.name).unlink(missing_ok=True)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def notified(notifications, process):
    notifications.settimeout(0.05)
    deadline = time.monotonic() + TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(TimeoutError):
            if b"READY=1" in notifications.recv(4096):
                return True
    return False


def report(verb, unit, options):
    properties = unit.properties()
    if verb == "show":
        for name in ",".join(options.property or properties).split(","):
            print(properties[name] if options.value else f"{name}={properties[name]}")
        return 0
    value = properties["ActiveState" if verb == "is-active" else "UnitFileState"]
    if not options.quiet:
        print(value)
    return {"active": 0, "enabled": 0, "disabled": 1}.get(value, 3)


def leave_the_callers_cgroups():
    """As systemd's are, our services are no part of the pod that asked for them."""
    for members in Path("/sys/fs/cgroup").glob("*/cgroup.procs"):
        members.write_text(str(os.getpid()))


def change(verb, unit, options):
    leave_the_callers_cgroups()
    with (STATE / f"{unit.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        getattr(unit, verb.replace("-", "_"))()
        if options.now:
            (unit.start if verb == "enable" else unit.stop)()
    return 0


def main():
    reports = ["show", "is-active", "is-enabled"]
    changes = ["start", "stop", "restart", "try-restart", "reload", "reload-or-restart"]
    changes += ["reset-failed", "enable", "disable"]
    parser = argparse.ArgumentParser(prog="systemctl")
    parser.add_argument("verb", choices=[*reports, *changes, "daemon-reload"])
    parser.add_argument("units", nargs="*")
    parser.add_argument("-p", "--property", action="append")
    for flag in ("--now", "--value", "--quiet", "--no-pager", "--no-ask-password"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_intermixed_args([word for word in sys.argv[1:] if word != "--"])

    with Path("/var/log/systemctl.log").open("a") as log:
        print(options.verb, *(Unit(name).name for name in options.units), file=log)
    STATE.mkdir(exist_ok=True)
    if options.verb == "daemon-reload":
        for loaded in STATE.glob("*.loaded"):
            unit = Unit(loaded.stem)
            unit.load() if unit.file.exists() else loaded.unlink()
    act = report if options.verb in reports else change
    return max((act(options.verb, Unit(name), options) for name in options.units), default=0)


if __name__ == "__main__":
    sys.exit(main())
