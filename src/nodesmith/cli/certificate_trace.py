"""The argument and the answer of `trace --certificate`."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import click

from nodesmith.api.kinds import Json
from nodesmith.cli.endpoints import read_certificates
from nodesmith.cli.output import show, show_table, show_wrapped
from nodesmith.explain.trace_certificate import CertificateTrace, Holder, HolderType
from nodesmith.formats.terminal import count, some
from nodesmith.trust.keys import CertificateId, identify

_OPTION = "--certificate"
# What nodesmith, openssl and keytool print before a fingerprint.
_LABEL = re.compile(r"^\s*sha-?256( fingerprint)?[:=]", re.IGNORECASE)


@dataclass(frozen=True)
class Sought:
    id: CertificateId
    subject: str | None = None  # unknown, as the key is, where only a fingerprint was given
    issuer: str | None = None  # only where that is another CA

    def __str__(self) -> str:
        digest = self.id.sha256[:12]
        return f"{self.subject} ({digest})" if self.subject else f"sha256:{digest}"


def parse_sought(text: str) -> list[Sought]:
    bare, labelled = _LABEL.subn("", text)
    digits = re.sub(r"[:\s]", "", bare).lower()
    if not labelled and (not re.fullmatch("[0-9a-f]{12,64}", digits) or Path(text).exists()):
        return [
            Sought(identify(one.der), one.subject, None if one.self_issued else one.issuer)
            for one in read_certificates(Path(text), _OPTION).certificates
        ]
    if not re.fullmatch("[0-9a-f]{64}", digits):
        fix = "give the certificate's file, or all 64 hex digits of its SHA-256 fingerprint"
        raise click.BadParameter(fix, param_hint=_OPTION)
    return [Sought(CertificateId(digits, key=""))]


def doubts(sought: list[Sought], found: CertificateTrace) -> list[str]:
    """Says where the search may have answered another question than the one that was meant."""
    subjects = {one.subject for one in sought}
    said = [
        f"{one} is not a root, and is also accepted wherever its issuer {one.issuer} is trusted; "
        "trace that too"
        for one in sought
        if one.issuer and one.issuer not in subjects
    ]
    below = {
        f"{ca.subject} in {bundle}"
        for bundle, ca in found.bundled
        if ca.issuer in subjects and ca.subject not in subjects
    }
    if below:
        said.append(
            f"servers stay trusted through what it issued: {some(sorted(below))}; trace that too"
        )
    if None in subjects and not found.distrusting and not any(h.through for h in found.holders):
        said.append(
            "nothing holds a certificate with this fingerprint, so a reissued copy may be missed; "
            "give the certificate's file (sha256sum of a PEM file is not its fingerprint)"
        )
    return said


def trace_data(sought: list[Sought], found: CertificateTrace) -> Json:
    return {
        "certificates": [{"sha256": one.id.sha256, "subject": one.subject} for one in sought],
        "items": [
            {
                "type": holder.type,
                **holder.key.to_json(),
                "trusts": True if holder.through else None,
                "files": list(holder.through),
                "unseen": holder.unseen or None,
            }
            for holder in found.holders
        ],
        "searched": found.searched,
        "distrustedThrough": [key.to_json() for key in found.distrusting],
    }


def show_trace(
    sought: list[Sought], found: CertificateTrace, namespace: str | None, *, complete: bool
) -> None:
    show_wrapped(_summary(sought, found, namespace, complete), "")
    if found.holders:
        show()
        show_table(("TYPE", "NAME", "TRUSTS", "THROUGH"), _table(found.holders))


def _summary(
    sought: list[Sought], found: CertificateTrace, namespace: str | None, complete: bool
) -> str:
    name = some(list(map(str, sought)))
    where = f" in namespace {namespace}" if namespace else ""
    if complete and not any(found.searched.values()):
        fix = "check -n" if namespace else "check --state or --context"
        return f"There is no bundle, import, pool or host to search{where}; {fix}."
    trusting = Counter(holder.type for holder in found.holders if holder.through)
    unseen = Counter(holder.type for holder in found.holders if not holder.through)
    if trusting:
        name = f"One or more of {name}" if sought[1:] else name
        sentences = [f"{name} is still trusted by {_counts(trusting)}{where}."]
    elif unseen or not complete:
        sentences = [f"Nothing that could be checked{where} trusts {name}."]
    else:
        sentences = [f"Nothing{where} trusts {name}. Searched {_counts(found.searched)}."]
    if unseen:
        sentences.append(f"{_counts(unseen)} could not be checked.")
    if found.distrusting:
        sentences.append(f"Layers distrust it through {some(list(map(str, found.distrusting)))}.")
    return " ".join(sentences)


def _counts(numbers: dict[HolderType, int]) -> str:
    *most, last = [count(number, type_) for type_, number in numbers.items()]
    return f"{', '.join(most)} and {last}" if most else last


def _table(holders: list[Holder]) -> list[list[str]]:
    """Gives like objects one entry, with a line for each file."""
    several = len({holder.key.namespace for holder in holders}) > 1
    groups: dict[tuple[str, tuple[str, ...], str], list[str]] = defaultdict(list)
    for holder in holders:
        name = f"{holder.key.namespace}/{holder.key.name}" if several else holder.key.name
        groups[holder.type, holder.through, holder.unseen].append(name)
    rows = []
    for (type_, through, unseen), names in groups.items():
        first, *others = through or (unseen,)
        rows.append([type_, some(names), "yes" if through else "unknown", first])
        rows += [["", "", "", other] for other in others]
    return rows
