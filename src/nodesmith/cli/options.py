"""Options and arguments that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from nodesmith.api.hints import hints_for
from nodesmith.api.kinds import INSTALL_NAMESPACE, NAMED_KINDS, Key, Kind
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.formats.duration import to_seconds
from nodesmith.manifests.selection import FileSelection

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise click.BadParameter(f"{name!r} is not a namespace; use a-z, 0-9 and '-'")
    return name


def _together(*options: _Decorator) -> _Decorator:
    return lambda command: functools.reduce(lambda f, option: option(f), reversed(options), command)


def parse_variable(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([_A-Za-z][_A-Za-z0-9]*)=([^\r\n]*)", text)):
        raise click.BadParameter("write NAME=VALUE, on one line")
    return found[1], found[2]


def _with_selection(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def run(
        *,
        files: tuple[str, ...],
        recursive: bool,
        kustomizations: tuple[str, ...],
        variables: tuple[tuple[str, str], ...],
        **flags: Any,
    ) -> Any:
        if not (files or kustomizations):
            raise click.UsageError("Missing option '-f' / '--filename', or '-k' / '--kustomize'.")
        selection = FileSelection(files, recursive, kustomizations, dict(variables))
        return command(selection=selection, **flags)

    return run


def file_options(*, required: bool = True) -> _Decorator:
    return _together(
        click.option(
            "-f",
            "--filename",
            "files",
            multiple=True,
            required=required,
            type=click.Path(allow_dash=True),
            help="Read this manifest or directory, or standard input for -. Can be repeated.",
        ),
        click.option(
            "-R",
            "--recursive",
            is_flag=True,
            help="Read subdirectories too, but for hidden ones and the roots of directory hosts.",
        ),
    )


# Adds the flags that choose files or kustomizations, and passes them on as one `selection`.
selection_options = _together(
    file_options(required=False),
    click.option(
        "-k",
        "--kustomize",
        "kustomizations",
        multiple=True,
        type=click.Path(),
        metavar="DIR",
        help="Build this directory with kustomize or kubectl, and read the result. Can be "
        "repeated.",
    ),
    click.option(
        "--var",
        "variables",
        multiple=True,
        type=parse_variable,
        metavar="NAME=VALUE",
        help="Replace ${NAME} in the manifests, as Flux does. Can be repeated.",
    ),
    _with_selection,
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["json", "yaml"]),
    help="Print JSON or YAML instead of text.",
)
timeout_option = click.option(
    "--timeout",
    default="10m",
    show_default=True,
    type=lambda text: to_seconds("0s" if text == "0" else text),
    metavar="DURATION",
    help="Stop waiting after this long, such as 90s or 1h.",
)
cluster_options = _together(
    click.option(
        "--cluster",
        is_flag=True,
        help="Use the cluster of the current kubeconfig context, or the one that this pod runs in.",
    ),
    click.option("--context", metavar="NAME", help="Use the cluster of this kubeconfig context."),
    click.option(
        "--kubeconfig",
        type=click.Path(path_type=Path),
        help="Use the cluster in this kubeconfig file.",
    ),
)
log_level_option = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
    help="Log messages of this level and above.",
)
_NAMESPACE = click.option(
    "-n",
    "--namespace",
    type=_namespace,
    metavar="NAME",
    help="Work in this namespace, as with kubectl.",
)
_ALL_NAMESPACES = click.option(
    "-A", "--all-namespaces", is_flag=True, help="Work in every namespace."
)
_ARCHIVE = click.option(
    "--archive",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read an archive from `nodesmith gather` instead of a store.",
)


def install_namespace_option(*names: str, help: str) -> _Decorator:
    return click.option(
        *names,
        default=INSTALL_NAMESPACE,
        envvar="NODESMITH_INSTALL_NAMESPACE",
        type=_namespace,
        show_default=True,
        metavar="NAME",
        help=help,
    )


def target_options(
    *,
    namespace: bool = True,
    all_namespaces: bool = False,
    archive: bool = False,
    state: str = "./.nodesmith",
) -> _Decorator:
    """Adds the flags that choose a store and a namespace, and passes them on as one `target`."""
    optional = ((_NAMESPACE, namespace), (_ALL_NAMESPACES, all_namespaces), (_ARCHIVE, archive))
    return _together(
        *(option for option, wanted in optional if wanted),
        click.option(
            "--state",
            type=click.Path(file_okay=False, path_type=Path),
            default=state,
            envvar="NODESMITH_STATE",
            help="Use the local store in this directory, instead of a cluster.  "
            f"[default: $NODESMITH_STATE or {state}]",
        ),
        cluster_options,
        install_namespace_option(
            "--install-namespace", help="Look for nodesmith's operator in this namespace."
        ),
        _with_target,
    )


def _with_target(command: Callable[..., Any]) -> Callable[..., Any]:
    """Turns the flags into a Target, and runs the command, in an event loop if it is async."""

    @functools.wraps(command)
    def run(
        *, state: Path, cluster: bool, context: str | None, kubeconfig: Path | None, **flags: Any
    ) -> Any:
        invocation, archive = click.get_current_context(), flags.pop("archive", None)
        local = invocation.get_parameter_source("state") is ParameterSource.COMMANDLINE
        remote = cluster or context is not None or kubeconfig is not None
        if local + remote + (archive is not None) > 1:
            raise click.UsageError(
                "Give only one of --state, a cluster (--cluster, --context, --kubeconfig) and "
                "--archive."
            )
        # Whoever types `kubectl nodesmith` means the cluster that kubectl would use.
        remote |= bool((invocation.obj or {}).get("as_plugin") and not (local or archive))
        namespace, everywhere = flags.pop("namespace", None), flags.pop("all_namespaces", False)
        given, installed = None if everywhere else namespace, flags.pop("install_namespace")
        target = Target(state, remote, context, kubeconfig, installed, archive, given, everywhere)
        invocation.with_resource(hints_for(target.flags))
        result = command(target=target, **flags)
        if inspect.iscoroutine(result):
            return run_async(result)
        return result

    return run


def complete_kind(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    return [name for kind in NAMED_KINDS if (name := kind.name.lower()).startswith(typed)]


def parse_kind(text: str, kinds: Sequence[Kind] = NAMED_KINDS) -> Kind:
    spellings = {
        spelling: kind
        for kind in kinds
        for name in (kind.name.lower(), kind.plural)
        for short in kind.short_names or (name,)
        for spelling in (name, f"{name}.{kind.group}", short, f"{short}s")
    }
    if text.lower() in spellings:
        return spellings[text.lower()]
    close = get_close_matches(text.lower(), spellings, 1)
    names = ", ".join(kind.name.lower() for kind in kinds)
    hint = f"Did you mean {close[0]}?" if close else f"Use one of: {names}."
    raise click.UsageError(f"{text!r} is not a kind that this command takes. {hint}")


def parse_keys(
    words: Sequence[str], namespace: str | None, kinds: Sequence[Kind] = NAMED_KINDS
) -> list[Key]:
    """Reads `KIND/NAME ...` or `KIND NAME ...`, as kubectl does."""
    if namespace is None:
        raise click.UsageError("A name needs one namespace; use -n instead of -A.")
    pairs = (
        [(words[0], name) for name in words[1:]]
        if "/" not in words[0]
        else [word.partition("/")[::2] for word in words]
    )
    if not pairs or not all(name for _, name in pairs):
        raise click.UsageError("Name each object as KIND/NAME, such as nodepool/workers.")
    for _, name in pairs:
        if not re.fullmatch(r"[a-z0-9][-a-z0-9._]*", name):
            raise click.UsageError(f"{name!r} is not an object's name. For a namespace, use -n.")
    return [Key(parse_kind(kind, kinds), namespace, name) for kind, name in pairs]
