"""What `check` and `trace` share: their arguments, and a chain as people read it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault
from nodesmith.cli.output import paint, show_wrapped
from nodesmith.formats.terminal import some

if TYPE_CHECKING:
    from nodesmith.trust.certificates import Bundle, Certificate
    from nodesmith.trust.endpoint import Endpoint

_CERTIFICATE_SUFFIXES = (".pem", ".crt", ".cer", ".der", ".p7b")


def parse_endpoint(text: str) -> "Endpoint":
    from nodesmith.trust.endpoint import Endpoint

    if text.lower().endswith(_CERTIFICATE_SUFFIXES) and "://" not in text:
        raise ValueError(
            "this names a file, not a server; a CA goes after `trace --certificate` "
            "or `check URL --ca`"
        )
    return Endpoint.parse(text)


def read_certificates(path: Path, option: str) -> "Bundle":
    from nodesmith.trust.certificates import MAX_SOURCE_SIZE, parse_bundle

    try:
        with click.open_file(path, "rb") as file:
            return parse_bundle(file.read(MAX_SOURCE_SIZE + 1), click.format_filename(path))
    except OSError as error:
        seen = f"{click.format_filename(path)}: {error.strerror}"
        raise click.BadParameter(seen, param_hint=option) from None
    except Fault as fault:
        raise click.BadParameter(fault.message, param_hint=option) from None


def certificate_data(certificate: "Certificate") -> Json:
    return {
        "subject": certificate.subject,
        "issuer": certificate.issuer,
        "names": list(certificate.names),
        "notBefore": f"{certificate.not_before:%Y-%m-%dT%H:%M:%SZ}",
        "notAfter": f"{certificate.not_after:%Y-%m-%dT%H:%M:%SZ}",
        "sha256": certificate.sha256,
    }


def show_chain(chain: Sequence["Certificate"]) -> None:
    for number, certificate in enumerate(chain, 1):
        show_wrapped(certificate.subject, " " * 5, f"  {number}. ")
        facts = {
            "names": some(list(certificate.names), 5),
            "issuer": "itself" if certificate.self_issued else certificate.issuer,
            "valid": f"{certificate.not_before:%Y-%m-%d} to {certificate.not_after:%Y-%m-%d}",
            "sha256": certificate.sha256,
        }
        for label, fact in facts.items():
            if fact:
                show_wrapped(fact, " " * 13, f"     {paint(label.ljust(6), dim=True)}  ")
