"""Works out and prints what `plan` was asked for."""

from dataclasses import dataclass, replace
from itertools import filterfalse

from nodesmith.api.kinds import DISK, NAMESPACE
from nodesmith.cli.main import CHANGES_FOUND, NOT_READY
from nodesmith.cli.output import show, show_data, show_document, warn, warn_unseen
from nodesmith.cli.plan_comment import plan_comment, refusal_comment
from nodesmith.cli.plans import plan_for, plan_lines
from nodesmith.cli.reading import for_looking, load_manifests
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.explain.plan.files import add_reading, compare_files
from nodesmith.explain.plan.namespaces import check_namespaces
from nodesmith.explain.plan.result import Plan
from nodesmith.formats.terminal import count
from nodesmith.manifests.files import holds_no_manifest
from nodesmith.manifests.git import read_at
from nodesmith.manifests.problems import ManifestError
from nodesmith.manifests.provenance import dropped, to_prune
from nodesmith.manifests.result import Manifests
from nodesmith.manifests.selection import FileSelection


@dataclass(frozen=True)
class PlanRequest:
    selection: FileSelection
    base: str | None
    exit_code: bool
    strict: bool
    prune: bool
    offline: bool
    output: str | None


def print_plan(request: PlanRequest, target: Target) -> int:
    selection, base = for_looking(request.selection), request.base
    if base is not None:  # a change may take the last object out of a file or a directory
        selection = replace(selection, files=tuple(filterfalse(holds_no_manifest, selection.files)))
    try:
        manifests = load_manifests(
            selection, target.namespace, prune=request.prune, may_be_empty=base is not None
        )
        if base is None:
            plan = run_async(_against_store(manifests, request, target))
        else:
            plan = _against_files(manifests, base, request, target)
    except ManifestError as error:
        if request.output == "markdown":
            show_document(refusal_comment(list(map(str, error.problems))))
        raise
    if request.output == "markdown":
        show_document(plan_comment(plan, manifests.warnings))
    elif request.output:
        show_data(plan.to_json(), request.output)
    else:
        show("\n".join(plan_lines(plan)))
        warn_unseen(plan.unseen)
    if request.exit_code and plan.changes:
        return CHANGES_FOUND
    warned = plan.warnings or manifests.warnings or plan.unseen
    return NOT_READY if plan.blocks or (request.strict and warned) else 0


async def _against_store(manifests: Manifests, request: PlanRequest, target: Target) -> Plan:
    encrypted = manifests.encrypted
    async with target.open(may_be_empty=True) as store:
        left, unseen = await dropped(store, manifests, request.selection, target.given_namespace)
        deletions = to_prune(left) if request.prune else []
        plan = await plan_for(
            store,
            target,
            manifests.objects,
            deletions,
            offline=request.offline,
            encrypted=encrypted,
        )
        # Whatever applies the Namespaces in the files may make the one that is missing.
        if target.is_cluster and NAMESPACE.name not in manifests.skipped:
            await check_namespaces(store, plan, target.install_namespace)
    plan.kept = [key for key in left if key.kind == DISK or not request.prune]
    if request.prune:
        plan.unseen = list(dict.fromkeys([*plan.unseen, *unseen]))
    add_reading(plan, manifests, encrypted)
    return plan


def _against_files(manifests: Manifests, base: str, request: PlanRequest, target: Target) -> Plan:
    old, problems = read_at(base, for_looking(request.selection), target.namespace)
    # The change may be the very one that corrects them.
    if problems:
        had = f"the files at {base} have {count(len(problems), 'problem')}"
        manifests.warnings.append(f"{had}, so what is invalid there counts as new: {problems[0]}")
        warn(manifests.warnings[-1])
    plan = run_async(
        compare_files(
            old, manifests, install_namespace=target.install_namespace, offline=request.offline
        )
    )
    plan.base = base
    return plan
