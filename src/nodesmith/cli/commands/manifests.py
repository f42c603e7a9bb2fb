from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodesmith.api.kinds import INSTALL_NAMESPACE, Json
from nodesmith.cli.options import install_namespace_option, output_option

if TYPE_CHECKING:
    from nodesmith.install.settings import InstallSettings


@click.command("manifests")
@click.option("--crds", is_flag=True, help="Print only the CRDs.")
@install_namespace_option(
    "-n", "--namespace", "--install-namespace", help="Install into this namespace."
)
@click.option("--image", help="Run this container image, which you build with scripts/build.")
@click.option("--agent", is_flag=True, help="Add the node agent, which pools of Linux hosts need.")
@click.option("--monitoring", is_flag=True, help="Add a PodMonitor, alerts and a dashboard.")
@click.option(
    "--values",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Read settings from a values file for the Helm chart. Flags override the file.",
)
@click.option(
    "--for-uninstall",
    is_flag=True,
    help="Leave out the CRDs and the namespace, because deleting them would delete your "
    "objects too.",
)
@click.option(
    "--chart",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the Helm chart to this directory instead.",
)
@output_option
def command(
    crds: bool,
    namespace: str,
    image: str | None,
    agent: bool,
    monitoring: bool,
    values: str | None,
    for_uninstall: bool,
    chart: Path | None,
    output: str | None,
) -> None:
    """Print the manifests that install nodesmith on a cluster.

    They are the same objects that the Helm chart installs.

    \b
    Example:
      nodesmith manifests --image registry.corp.example/nodesmith:1 |
        kubectl apply --server-side -f -
    """
    from nodesmith.cli.output import show, show_data, warn
    from nodesmith.formats.yaml import dump_all
    from nodesmith.install.parts import install_objects, kept_crds, removable
    from nodesmith.processes.operator import declared_controllers

    if crds + for_uninstall + bool(chart) > 1:
        raise click.UsageError("Give one of --crds, --for-uninstall and --chart.")
    if chart:
        if image or agent or monitoring or values:
            raise click.UsageError("A chart takes its values from Helm; give --chart alone.")
        if namespace != INSTALL_NAMESPACE:
            warn(f"a chart holds no namespace; give Helm --namespace {namespace}")
        _write_chart(chart)
        return
    switches = {"agent": agent, "monitoring": monitoring}
    flags: Json = {name: {"enabled": True} for name, on in switches.items() if on}
    flags |= {"namespace": namespace} | ({} if image is None else {"image": image})
    settings = _settings(values, flags)
    objects = kept_crds() if crds else install_objects(settings, declared_controllers)
    if for_uninstall:  # backwards, so that no agent has its rights without the policy on them
        objects = removable(objects)[::-1]
    if output == "json":
        show_data({"apiVersion": "v1", "kind": "List", "items": objects}, output)
    else:
        show(dump_all(objects).removesuffix("\n"))


def _settings(values_file: str | None, flags: Json) -> "InstallSettings":
    from pydantic import ValidationError

    from nodesmith.api.base import describe
    from nodesmith.formats.mergepatch import merge_patch
    from nodesmith.install.settings import ChartValues, InstallSettings
    from nodesmith.manifests.files import read_documents, read_files
    from nodesmith.manifests.problems import ManifestError, ObjectLocation, Problem
    from nodesmith.manifests.validation import validate

    values = ChartValues().to_json()
    problems: list[Problem] = []
    for file in read_files([values_file] if values_file else [], problems):
        for document in read_documents(file, problems):
            values = merge_patch(values, document.value)  # as Helm merges them
            validate(ChartValues, values, ObjectLocation(document), problems)
    if problems:
        raise ManifestError(problems)
    try:
        return InstallSettings.model_validate(merge_patch(values, flags))
    except ValidationError as error:
        raise click.UsageError(f"--{describe(error)}") from None


def _write_chart(directory: Path) -> None:
    from nodesmith.durable import write_atomically
    from nodesmith.install.chart import NOTICE, chart_files
    from nodesmith.processes.operator import declared_controllers

    description = directory / "Chart.yaml"
    ours = description.is_file() and NOTICE.encode() in description.read_bytes()
    if not ours and directory.exists() and any(directory.iterdir()):
        raise click.UsageError(f"{directory} holds other files; name a new or empty directory.")
    for name, text in chart_files(declared_controllers).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(directory / name, text.encode(), 0o644)
