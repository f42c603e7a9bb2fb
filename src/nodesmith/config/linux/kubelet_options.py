"""The value of each kubelet option on a host, where a flag outranks the config files."""

from nodesmith.config.linux.facts import HostFacts, table
from nodesmith.config.linux.kubelet import (
    KUBELET,
    as_kubelet_finds,
    kubelet_files,
    merged_settings,
    with_kubelet_flags,
)


class KubeletOptions:
    """Each method takes an option's flag and its keys in a file, and gives "" if neither is set."""

    def __init__(self, facts: HostFacts) -> None:
        self._facts = with_kubelet_flags(facts)
        self._files = kubelet_files(self._facts)
        self.settings = merged_settings(self._files)
        self.has_command_line = KUBELET in self._facts.command_lines

    def flag(self, name: str) -> str:
        return self._facts.flag(KUBELET, name) or ""

    def value(self, flag: str, *keys: str) -> str:
        return self.flag(flag) or str(table(self.settings, *keys[:-1]).get(keys[-1]) or "")

    def path(self, flag: str, *keys: str) -> str:
        giving = [name for name, file in self._files.items() if keys[-1] in table(file, *keys[:-1])]
        source = giving[-1] if giving and not self.flag(flag) else None
        return as_kubelet_finds(self._facts, self.value(flag, *keys), source)
