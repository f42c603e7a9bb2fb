"""The value of each kubelet option on a host, where a flag outranks the config files."""

from functools import reduce

from nodesmith.config.linux.facts import HostFacts, table
from nodesmith.config.linux.kubelet import (
    KUBELET,
    as_kubelet_finds,
    kubelet_files,
    with_kubelet_flags,
)
from nodesmith.config.linux.syntax import Document
from nodesmith.formats.mergepatch import merge_patch


class KubeletOptions:
    """Each method takes an option's flag and its keys in a file, and gives "" if neither is set."""

    def __init__(self, facts: HostFacts) -> None:
        self._facts = with_kubelet_flags(facts)
        self._files = kubelet_files(self._facts)
        self.settings: Document = reduce(merge_patch, self._files.values(), {})

    def flag(self, name: str) -> str:
        return self._facts.flag(KUBELET, name) or ""

    def value(self, flag: str, *keys: str) -> str:
        return self.flag(flag) or str(table(self.settings, *keys[:-1]).get(keys[-1]) or "")

    def path(self, flag: str, *keys: str) -> str:
        giving = [name for name, file in self._files.items() if keys[-1] in table(file, *keys[:-1])]
        source = giving[-1] if giving and not self.flag(flag) else None
        return as_kubelet_finds(self._facts, self.value(flag, *keys), source)
