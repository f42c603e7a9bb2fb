from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodesmith.api.conditions import State
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Reason
from nodesmith.cli.endpoints import certificate_data, parse_endpoint, read_certificates, show_chain
from nodesmith.cli.options import output_option
from nodesmith.cli.output import mark, paint, show, show_data, show_wrapped, warn
from nodesmith.formats.duration import to_seconds
from nodesmith.formats.terminal import some

if TYPE_CHECKING:
    from nodesmith.trust.endpoint import Endpoint, Verdict

_FIX = "pass the CA with --ca, and put it in a TrustBundle for imports and nodes"


@click.command("check")
@click.argument("endpoint", metavar="URL", type=parse_endpoint)
@click.option(
    "--ca",
    "ca_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="Trust the CA certificates in this file, as well as the system's roots. Can be repeated.",
)
@click.option(
    "--no-system-roots", is_flag=True, help="Trust only the certificates given with --ca."
)
@click.option(
    "--timeout",
    type=to_seconds,
    default="5s",
    show_default=True,
    metavar="DURATION",
    help="Wait this long for the server to answer.",
)
@output_option
def command(
    endpoint: "Endpoint",
    ca_files: tuple[Path, ...],
    no_system_roots: bool,
    timeout: float,
    output: str | None,
) -> int:
    """Say whether a Go client, such as CDI or containerd, would trust an endpoint, and why not.

    It makes a TLS handshake from this machine, sends no request, and shows the server's
    certificates. It honours HTTPS_PROXY and NO_PROXY. The exit code is 0 if the endpoint is
    trusted, and 1 if not.

    \b
    Example:
      nodesmith check https://factory.corp.example --ca corp-ca.pem
    """
    from nodesmith.trust.certificates import merge_bundles
    from nodesmith.trust.endpoint import check_endpoint

    bundle = merge_bundles(read_certificates(path, "--ca") for path in ca_files)
    for warning in bundle.warnings:
        warn(warning)
    given = some([certificate.subject for certificate in bundle.certificates])
    fix = f"pass that CA too, as --ca gave only {given}" if ca_files else _FIX
    verdict = check_endpoint(
        endpoint, bundle.pem, system_roots=not no_system_roots, fix=fix, timeout=timeout or None
    )
    if verdict.fault:
        reason, message = verdict.fault.reason, verdict.fault.message
    else:
        origin = "--ca" if verdict.anchor in bundle.certificates else "this machine's system roots"
        anchor = verdict.anchor.subject if verdict.anchor else "a root"
        reason, message = Reason.VERIFIED, f"{endpoint} is trusted through {anchor}, from {origin}"
    if output:
        head = {"ok": verdict.ok, "reason": reason, "message": message, "endpoint": str(endpoint)}
        show_data(head | _chain_data(verdict), output)
    else:
        lead = f"{mark(State.READY if verdict.ok else State.STALLED)} "
        show_wrapped(f"{reason}: {message}", first=lead)
        if verdict.chain:
            show(f"\n{paint('The server sent:')}")
            show_chain(verdict.chain)
    return 0 if verdict.ok else 1


def _chain_data(verdict: "Verdict") -> Json:
    return {
        "chain": [certificate_data(certificate) for certificate in verdict.chain],
        "anchor": verdict.anchor and certificate_data(verdict.anchor),
    }
