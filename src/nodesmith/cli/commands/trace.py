from collections import Counter, defaultdict
from typing import TYPE_CHECKING

import click

from nodesmith.api.kinds import NODE_POOL, Json
from nodesmith.api.reasons import Reason
from nodesmith.cli.endpoints import certificate_data, parse_endpoint
from nodesmith.cli.options import output_option, target_options
from nodesmith.cli.output import paint, show, show_data, show_table, warn, warn_unseen, wrapped
from nodesmith.cli.target import Target
from nodesmith.formats.terminal import some

if TYPE_CHECKING:
    from nodesmith.explain.limited_reader import LimitedReader
    from nodesmith.explain.trace import Row, Trace
    from nodesmith.explain.trace_advice import Advice
    from nodesmith.trust.endpoint import Endpoint

_COVERS = {True: "yes", False: "no", None: "unknown"}


@click.command("trace")
@click.argument("endpoint", metavar="[HOST[:PORT]]", type=parse_endpoint, required=False)
@click.option(
    "--certificate",
    metavar="FILE|sha256:HEX",
    help="Instead of an endpoint, trace this CA, and any other certificate with the same key.",
)
@click.option(
    "--offline",
    is_flag=True,
    help="Do not contact the endpoint. Use only what the nodes have reported.",
)
@output_option
@target_options(all_namespaces=True)
async def command(
    endpoint: "Endpoint | None",
    certificate: str | None,
    offline: bool,
    output: str | None,
    target: Target,
) -> int:
    """Show which image imports and nodes trust an endpoint, and what the evidence is.

    A CA can be trusted in three separate places: by image imports, in a node's system trust store,
    and in a node's registry settings. If an import or a pool lacks the trust that it needs, this
    prints the YAML that would add it, and exits 1.

    With --certificate, it lists each TrustBundle, import, pool and host that still trusts a CA, and
    through which file. It exits 1 if any does, or if any could not be checked.

    Without -n, it looks at every namespace that you may read.

    \b
    Examples:
      nodesmith trace registry.corp.example:5000 --cluster
      nodesmith trace --certificate old-root.pem --cluster
    """
    if certificate is not None and endpoint is None:
        return await _trace_certificate(certificate, output, target)
    if endpoint is None or certificate is not None:
        raise click.UsageError("give either HOST[:PORT] or --certificate")
    return await _trace_endpoint(endpoint, offline, output, target)


async def _scope(reader: "LimitedReader", target: Target) -> str | None:
    """The namespace of -n; or else all, for one who may list them."""
    if target.given_namespace:
        return target.given_namespace
    await reader.visible(NODE_POOL, None)
    return target.scope if (NODE_POOL, None) in reader.refused else None


async def _trace_certificate(certificate: str, output: str | None, target: Target) -> int:
    from nodesmith.cli.certificate_trace import doubts, parse_sought, show_trace, trace_data
    from nodesmith.explain.limited_reader import LimitedReader
    from nodesmith.explain.trace_certificate import trace_certificate

    sought = parse_sought(certificate)
    async with target.open() as store:
        reader = LimitedReader(store, target.install_namespace)
        scope = await _scope(reader, target)
        found = await trace_certificate(reader, [one.id for one in sought], scope)
    unseen = reader.unseen
    ok = any(found.searched.values()) and not found.holders and not unseen
    warnings = doubts(sought, found)
    for warning in warnings:
        warn(warning)
    warn_unseen(unseen)
    if output:
        data = {"ok": ok, **trace_data(sought, found), "unseen": unseen, "warnings": warnings}
        show_data(data, output)
    else:
        show_trace(sought, found, scope, complete=not unseen)
    return 0 if ok else 1


async def _trace_endpoint(
    endpoint: "Endpoint", offline: bool, output: str | None, target: Target
) -> int:
    from nodesmith.explain.limited_reader import LimitedReader
    from nodesmith.explain.trace import trace
    from nodesmith.explain.trace_advice import advise
    from nodesmith.explain.trace_probe import Probe

    async with target.open() as store:
        reader = LimitedReader(store, target.install_namespace)
        scope = await _scope(reader, target)
        found = await trace(reader, await Probe.of(endpoint, offline=offline), scope)
    unseen = reader.unseen
    advice, obstacle = advise(found), found.probe.obstacle
    # A workstation often cannot reach what nodes can, and their handshakes then decide.
    ok = not found.gaps and (obstacle is None or any(row.covers for row in found.rows))
    for problem in found.problems:
        warn(problem)
    warn_unseen(unseen)
    if output:
        show_data({"ok": ok, **_data(found, advice), "unseen": unseen}, output)
    else:
        _show(found, advice)
    return 0 if ok else 1


def _summary(found: "Trace") -> str:
    probe = found.probe
    if probe.obstacle:
        return f"From here, {probe.obstacle.message}."
    if probe.issuer is None:
        return f"{probe.endpoint} was not contacted."
    signed = f"{probe.endpoint} is signed by {probe.issuer}"
    if found.distrusting and not found.usable:
        pools = some([str(key) for key in found.distrusting])
        return f"{signed}, which is distrusted by {pools}. Reissue its certificate from another CA."
    if found.covering:
        # A bundle may hold a later link of the chain, and not the issuer.
        return f"{signed}, and verifies with {some([str(key) for key in found.covering])}."
    if probe.trusted_here:
        return (
            f"{signed}, which is in no TrustBundle but is among this machine's roots. "
            "Nodes and importers have it only if it is a public CA."
        )
    fault = probe.verdict.fault if probe.verdict else None
    if fault and fault.reason is Reason.INCOMPLETE_CHAIN:
        return f"{fault.message}."
    return f"{signed}, which is in no TrustBundle."


def _show(found: "Trace", advice: list["Advice"]) -> None:
    from nodesmith.formats.yaml import dump

    show("\n".join([*wrapped(_summary(found), ""), ""]))
    if found.rows:
        show_table(("PATH", "FOR", "BUNDLE", "COVERS", "EVIDENCE"), _table(found.rows))
    else:
        show("No catalog imports from it, and there is no pool.")
    for step in advice:
        show("\n".join(["", *wrapped(f"{step.action}:", ""), ""]))
        show("\n".join(f"  {paint(line, 'cyan')}" for line in dump(step.lines).splitlines()))


def _table(rows: list["Row"]) -> list[list[str]]:
    """Gives like pools one line, and puts what is not covered first."""
    groups: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.covers is not False, row.path)):
        groups[row.path, row.user.kind, row.bundles, row.covers, row.through_system].append(row)
    several = len({row.user.namespace for row in rows}) > 1
    return [_line(group, several) for group in groups.values()]


def _name(row: "Row", with_namespace: bool) -> str:
    name = f"{row.user.namespace}/{row.user.name}" if with_namespace else row.user.name
    return f"{name} ({some(list(row.hosts), 2)})" if row.hosts else name


def _line(group: list["Row"], with_namespace: bool) -> list[str]:
    first = group[0]
    names = [_name(row, with_namespace) for row in group]
    levels = sum((Counter(row.evidence) for row in group), Counter[str]())
    total, unit = sum(row.total for row in group), "images" if first.images else "nodes"
    evidence = ", ".join(f"{level} {number}/{total}" for level, number in levels.items())
    return [
        first.path,
        f"{'catalog' if first.images else 'pool'} {some(names, 2)}",
        (some(list(first.bundles), 2) or "-") + (" (system)" if first.through_system else ""),
        _COVERS[first.covers],
        f"{evidence} {unit}" if evidence else "-",
    ]


def _data(found: "Trace", advice: list["Advice"]) -> Json:
    from nodesmith.formats.yaml import dump

    probe = found.probe
    return {
        "endpoint": str(probe.endpoint),
        "message": _summary(found),
        "reason": probe.obstacle and probe.obstacle.reason,
        "chain": [certificate_data(c) for c in (probe.verdict.chain if probe.verdict else ())],
        "paths": [
            {
                "path": row.path,
                "kind": row.user.kind.name,
                "namespace": row.user.namespace,
                "name": row.user.name,
                **({"hosts": list(row.hosts)} if row.hosts else {}),
                "bundles": list(row.bundles),
                "covers": row.covers,
                "throughSystem": row.through_system,
                "total": row.total,
                "evidence": row.evidence,
            }
            for row in found.rows
        ],
        "advice": [{"action": step.action, "yaml": dump(step.lines)} for step in advice],
        "problems": found.problems,
    }
