"""A subtree of the test's own cgroup, in every hierarchy."""

from dataclasses import dataclass
from pathlib import Path

MOUNTS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroups:
    directories: tuple[Path, ...]

    @classmethod
    def of_this_process(cls) -> "Cgroups":
        directories = []
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            mount = MOUNTS / (controllers.removeprefix("name=") or "unified")
            if mount.is_dir():
                # In a container the mount's root may already be our own cgroup.
                own = mount / path.lstrip("/")
                directories.append(own if own.is_dir() else mount)
        return cls(tuple(directories))

    def child(self, name: str) -> "Cgroups":
        return Cgroups(tuple(directory / name for directory in self.directories))

    def create(self) -> None:
        for directory in self.directories:
            directory.mkdir(exist_ok=True)
            if (directory / "cpuset.cpus").exists() and (directory / "tasks").exists():
                # A v1 cpuset admits no process until it has been given CPUs and memory.
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (directory / name).write_text((directory.parent / name).read_text())
                (directory / "cgroup.clone_children").write_text("1")

    def remove_children(self) -> None:
        """A reboot leaves none. The kubelet spends seconds on each that has no container."""
        for directory in self.directories:
            for child in sorted(directory.glob("*/**/"), reverse=True):
                child.rmdir()

    def joining(self) -> list[str]:
        """A command prefix that runs the rest of its arguments in these cgroups."""
        script = 'until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done'
        return [
            "sh",
            "-c",
            f'{script}; shift; exec "$@"',
            "join",
            *map(str, self.directories),
            "--",
        ]
