import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodesmith.cli.options import output_option, parse_variable, target_options
from nodesmith.cli.output import note, paint, show_data, show_document, warn, warn_unseen
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.formats.terminal import count

if TYPE_CHECKING:
    from nodesmith.api.kinds import Json
    from nodesmith.manifests.cozystack.values import Release
    from nodesmith.manifests.problems import Problem
    from nodesmith.manifests.talosimport.project import Project

_CHARTS = ("vm-default-images", "kubernetes-worker-image", "vm-disk", "kubernetes-nodes")


@click.group("import")
def command() -> None:
    """Make manifests from another system's settings.

    \b
    Example:
      nodesmith import cozystack --cluster -n tenant-a > tenant-a.yaml
    """


@command.command("cozystack")
@click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    type=click.Path(allow_dash=True),
    help="A chart's values, or objects from `kubectl get -o yaml`. Repeats.",
)
@click.option("--chart", type=click.Choice(_CHARTS), help="Whose values, if they do not show it.")
@click.option("--name", help="The disk's or the pool's name, which values do not hold.")
@click.option(
    "--pool-suffix",
    default="-next",
    show_default=True,
    help="Ends each pool's name, so that it stands beside the one that Helm owns.",
)
@click.option("--show-secrets", is_flag=True, help="Print secrets instead of masking them.")
@output_option
@target_options(all_namespaces=True)
def cozystack(
    files: tuple[str, ...],
    chart: str | None,
    name: str | None,
    pool_suffix: str,
    show_secrets: bool,
    output: str | None,
    target: Target,
) -> int:
    """Print manifests for Cozystack's image catalogs, disks and worker pools.

    Existing goldens are reused. Each value that cannot be carried over is listed on standard
    error. Nothing is changed.

    \b
    Example:
      nodesmith import cozystack --cluster -n tenant-a > tenant-a.yaml
      nodesmith import cozystack -f values.yaml --name md0 -n tenant-a
    """
    from nodesmith.explain.limited_reader import LimitedReader
    from nodesmith.explain.scrubbing import hide_manifest
    from nodesmith.manifests.cozystack.convert import convert
    from nodesmith.manifests.cozystack.sources import releases_in_files, releases_on_cluster

    async def look() -> tuple[list["Release"], list[str]]:
        async with target.open() as store:
            reader = LimitedReader(store)
            return await releases_on_cluster(reader.visible, target.scope), reader.unseen

    unseen: list[str] = []
    if files:
        releases = releases_in_files(files, target.namespace, chart=chart, name=name)
    elif target.is_cluster:
        releases, unseen = run_async(look())
    else:
        raise click.UsageError("Give values or objects with -f, or read them with --cluster.")
    converted = convert(releases, pool_suffix=pool_suffix)
    warn_unseen(unseen)
    # As with `get`, scripts apply what they get through a pipe.
    whole = show_secrets or not sys.stdout.isatty()
    shown = converted.objects if whole else list(map(hide_manifest, converted.objects))
    _show(shown, converted.not_carried, output, unseen=unseen)
    if shown != converted.objects:
        warn("secrets are masked, so this cannot be applied; add --show-secrets for that")
    if not converted.objects:
        note("Found nothing of Cozystack's to carry over.")
    return 0 if converted.objects else 1


def _project_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.argument("path", type=click.Path(path_type=Path)),
        click.option(
            "--secrets",
            type=click.Path(dir_okay=False, path_type=Path),
            help="Write the Secrets that the layers refer to into this new file, for you alone.",
        ),
        click.option(
            "--versions",
            is_flag=True,
            help="Give the pools the project's versions of Talos and Kubernetes. A machine that "
            "runs others is then upgraded.",
        ),
        output_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


@command.command("talhelper")
@_project_options
@click.option(
    "--var",
    "variables",
    multiple=True,
    type=parse_variable,
    metavar="NAME=VALUE",
    help="Use this value for ${NAME}, and allow it to be printed. Can be repeated.",
)
def talhelper(path: Path, variables: tuple[tuple[str, str], ...], **flags: Any) -> None:
    """Print pools, Hosts and layers for the machines of a talhelper project.

    PATH is talconfig.yaml or its directory. The layers repeat what talhelper gave each machine, so
    applying them changes nothing until you edit them. No secret is printed, and nothing is
    decrypted. What cannot be carried over is listed on standard error.

    A project may have 1,000 machines, and files of 1 MiB each.

    \b
    Example:
      nodesmith import talhelper talos/ --secrets private.yaml > cluster.yaml
    """
    from nodesmith.manifests.talhelper.read import read_talhelper

    _import_project(read_talhelper(path, dict(variables)), **flags)


@command.command("talm")
@_project_options
def talm(path: Path, **flags: Any) -> None:
    """Print pools, Hosts and layers for the machines of a talm project.

    PATH is the directory of Chart.yaml. The layers repeat the files in its nodes directory, so
    applying them changes nothing until you edit them. No secret is printed, and nothing is
    decrypted. What cannot be carried over is listed on standard error.

    A project may have 1,000 machines, and files of 1 MiB each.

    \b
    Example:
      nodesmith import talm prod/ --secrets private.yaml > cluster.yaml
    """
    from nodesmith.manifests.talm.read import read_talm

    _import_project(read_talm(path), **flags)


def _import_project(
    project: "Project", *, secrets: Path | None, versions: bool, output: str | None
) -> None:
    from nodesmith.formats.yaml import dump_all
    from nodesmith.manifests.talosimport.convert import convert

    if secrets == Path("-"):
        raise click.BadParameter("secrets are never printed; name a file", param_hint="--secrets")
    converted = convert(project, versions=versions)
    if secrets:
        _write_new(secrets, dump_all(converted.secrets))
    names = [secret["metadata"]["name"] for secret in converted.secrets]
    _show(converted.objects, converted.not_carried, output, secrets=names)
    if names and not secrets:
        note(f"The layers refer to {count(len(names), 'Secret')}. Write them with --secrets FILE.")


def _write_new(path: Path, text: str) -> None:
    """Never writes over another file, which may be the project's only copy of its keys."""
    from nodesmith.durable import write_atomically, writing

    try:
        with writing(path):
            path.touch(0o600, exist_ok=False)
    except FileExistsError as error:
        seen = f"{error.strerror}; give --secrets a new name, or remove the file"
        raise OSError(error.errno, seen, path) from None
    try:
        write_atomically(path, text.encode())
    except BaseException:  # even after Ctrl-C, since the file would stop the next run
        path.unlink()
        raise


def _show(
    objects: list["Json"], not_carried: list["Problem"], output: str | None, **more: list[str]
) -> None:
    from nodesmith.formats.yaml import dump_all

    if output:
        losses = [
            {"source": loss.source, "field": loss.field, "message": loss.message}
            for loss in not_carried
        ]
        show_data({"items": objects, "notCarried": losses, **more}, output)
        return
    if objects:
        show_document(dump_all(objects))
    if not_carried:
        note(paint(f"{count(len(not_carried), 'value')} not carried over:", "yellow"))
    for loss in not_carried:
        note(f"  {loss}")
