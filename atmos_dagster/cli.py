"""The `atmos` command. Each subcommand imports what it needs, so that `--help` and idle runs are quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from atmos_dagster.errors import InputError

if TYPE_CHECKING:
    from atmos_dagster.config import Project
    from atmos_dagster.sources.readings import OpenSettingError

app = typer.Typer(
    help="Train and verify precipitation and cloud top models. Commands use the project in the current folder.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Names = Annotated[
    list[str] | None, typer.Argument(help="Sites and retrievals in atmos.toml; by default, all.", show_default=False)
]


def _run(project: "Project", names: list[str] | None, refresh: bool = False) -> None:
    """One site's failure does not stop the others."""
    from atmos_dagster import terminal
    from atmos_dagster.products import pipeline_of

    finished, names = [], project.select(names)
    with terminal.progress():
        for name in names:
            pipeline = pipeline_of(project, name)
            try:
                pipeline.download(refresh)
                if stale := pipeline.stale():
                    from atmos_dagster.launch import materialize

                    materialize(pipeline, stale)
                else:
                    terminal.out.print(f"{name}: up to date, nothing to do")
                finished.append(pipeline)
            except InputError as error:
                terminal.err.print(f"Error in {name}: {error}", style="red")
    for pipeline in finished:
        terminal.print_scores(pipeline)
    if len(finished) < len(names):
        raise typer.Exit(1)


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo")) -> None:
    """Simulate inputs, run both products and write their reports, all offline."""
    from atmos_dagster.simulate.demo import create_demo

    typer.echo(f"Running the demo in {folder}, on simulated data.")
    _run(create_demo(folder), None)


def _ask(error: "OpenSettingError") -> str:
    try:
        return typer.prompt(error.question).strip()
    except typer.Abort:
        raise InputError(f"{error} Give it with --{error.setting.replace('_', '-')}.") from None


def _option(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder, new or existing.")],
    site: Annotated[str | None, _option("A name for the site, or for the retrieval.")] = None,
    lat: Annotated[float | None, _option("Degrees north.")] = None,
    lon: Annotated[float | None, _option("Degrees east; west is negative.")] = None,
    gauge: Annotated[
        str | None, _option("A gauge table, a GHCN file or ghcn:STATION; else the reanalysis's rain.")
    ] = None,
    predictors: Annotated[
        list[str] | None, _option("A netCDF file or quoted glob; with --matchups, a column. Repeatable.")
    ] = None,
    day_ends: Annotated[str | None, _option('When a daily value ends: 07:00, 24:00 or "09:00 next day".')] = None,
    timezone: Annotated[str | None, _option("Of the gauge's clock, such as America/New_York.")] = None,
    unit: Annotated[str | None, _option("Of the gauge, if its header has none: mm, cm, m, in or 0.1mm.")] = None,
    time_column: Annotated[str | None, _option("The gauge table's column of times.")] = None,
    amount_column: Annotated[str | None, _option("The gauge table's column of amounts.")] = None,
    date_order: Annotated[str | None, _option("day-first or month-first.")] = None,
    matchups: Annotated[
        list[str] | None, _option("Add a cloud retrieval: a file, quoted glob or URL. Repeatable.")
    ] = None,
    target: Annotated[str | None, _option("The matchup table's column of cloud top pressure, in hPa.")] = None,
    group: Annotated[str | None, _option("The matchup table's column of orbits or sites.")] = None,
) -> None:
    """Write or extend atmos.toml, asking for what the files leave open."""
    from atmos_dagster.scaffold import add_retrieval, add_site

    if matchups and not (lat is None and lon is None and gauge is None):
        raise InputError(
            "--matchups adds a cloud retrieval, which takes no --lat, --lon or --gauge. Run init once for each."
        )
    if matchups:
        given = {"matchups": matchups, "target": target, "predictors": predictors or None, "group": group}
        typer.echo(add_retrieval(folder, site or "cloud", given, _ask))
    elif site is None or lat is None or lon is None:
        raise InputError("Give --site, --lat and --lon for precipitation, or --matchups for a cloud retrieval.")
    else:
        place = {
            "latitude": lat, "longitude": lon, "predictors": predictors or None, "truth": gauge, "day_ends": day_ends,
            "timezone": timezone, "unit": unit, "time_column": time_column, "amount_column": amount_column,
            "date_order": date_order,
        }  # fmt: skip
        typer.echo(add_site(folder, site, place, _ask))
    typer.echo(f"Next, in {folder}: atmos run")


@app.command()
def run(
    names: Names = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Download GHCN stations and matchups again.")] = False,
) -> None:
    """Materialize whatever is missing or out of date, and print the scores."""
    from atmos_dagster.config import load_project

    _run(load_project(), names, refresh)


@app.command()
def retrieve(
    name: Annotated[str, typer.Argument(help="A cloud retrieval in atmos.toml.")],
    files: Annotated[list[Path], typer.Argument(help="Swaths or tables.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder, or for one input a .nc file.")],
    nwp: Annotated[list[str] | None, _option("An NWP file or quoted glob, repeatable; else the setting `nwp`.")] = None,
    cloud_mask: Annotated[
        list[Path] | None, _option("A cloud mask to use in place of the learned one, for each swath.")
    ] = None,
    other_instrument: Annotated[
        bool, typer.Option("--other-instrument", help="Allow an imager that the model has not seen.")
    ] = False,
) -> None:
    """Retrieve cloud top pressure and height, as netCDF and a picture."""
    from atmos_dagster.cloud.model import Retriever
    from atmos_dagster.cloud.pipeline import CloudPipeline
    from atmos_dagster.cloud.retrieve import retrieve_file
    from atmos_dagster.config import load_project

    project = load_project()
    if name not in project.cloud:
        raise InputError(f"atmos.toml has no [cloud.{name}]. Its retrievals are: {', '.join(project.cloud) or 'none'}.")
    if (len(files) > 1 and output.suffix.lower() == ".nc") or len(cloud_mask or files) != len(files):
        raise InputError("Several files need a folder for --output, and a --cloud-mask each or none.")
    pipeline = CloudPipeline(project, name)
    model, nwp_files, failed = (
        Retriever(pipeline),
        pipeline.find_files("nwp", nwp or pipeline.settings.nwp or ()),
        False,
    )
    for at, file in enumerate(files):
        try:
            typer.echo(
                retrieve_file(model, file, output, nwp_files, cloud_mask[at] if cloud_mask else None, other_instrument)
            )
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            failed = True
    raise typer.Exit(int(failed))


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Serve Dagster's web UI and daemon on this machine only."""
    from atmos_dagster import instance, terminal
    from atmos_dagster.config import load_project
    from atmos_dagster.products import pipeline_of

    project = load_project()
    instance.require_free(port)
    with terminal.progress():
        for name in project.select(None):
            pipeline_of(project, name).download()
    typer.echo(f"The UI will be at http://{instance.LOOPBACK}:{port} in a few seconds. Stop it with Ctrl-C.")
    instance.become_ui(project, port)


@app.command()
def sql(query: str, max_rows: Annotated[int, typer.Option(min=1, help="The most rows to print.")] = 100) -> None:
    """Query the project's tables with DuckDB. `atmos sql "SHOW TABLES"` lists them."""
    import duckdb

    from atmos_dagster.config import load_project
    from atmos_dagster.warehouse import connect

    try:
        with connect(load_project(), query) as connection:
            if (relation := connection.sql(query)) is not None:
                relation.show(max_rows=max_rows, max_width=None if sys.stdout.isatty() else 10_000)
    except duckdb.Error as error:
        raise InputError(f'{error}\n`atmos sql "SHOW TABLES"` lists the tables that `atmos run` has made.') from None


@app.command()
def status(names: Names = None) -> None:
    """Show each site's data age, champions and failures. Exits with 1 after a failure."""
    from atmos_dagster import terminal
    from atmos_dagster.config import load_project
    from atmos_dagster.products import pipeline_of

    project = load_project()
    healthy = [terminal.print_status(pipeline_of(project, name)) for name in project.select(names)]
    raise typer.Exit(0 if all(healthy) else 1)


def main() -> None:
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and the free disk space, then run again.")
