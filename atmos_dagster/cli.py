"""The `atmos` command. Each subcommand imports what it needs, so that `--help` and idle runs are quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from atmos_dagster.errors import InputError

if TYPE_CHECKING:
    from atmos_dagster.config import Project
    from atmos_dagster.sources.readings import OpenSettingError

app = typer.Typer(
    help="Train and verify precipitation models for any place. Commands use the project in the current folder.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Names = Annotated[list[str] | None, typer.Argument(help="Sites in atmos.toml; by default, all.", show_default=False)]


def _run(project: "Project", names: list[str] | None, refresh: bool = False) -> None:
    """One site's failure does not stop the others."""
    from atmos_dagster import terminal
    from atmos_dagster.precip.site import SitePipeline

    finished, names = [], project.select(names)
    with terminal.progress():
        for name in names:
            pipeline = SitePipeline(project, name)
            try:
                pipeline.fetch_station(refresh)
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
    """Simulate an atmosphere and a gauge, train on them and write a report, all offline."""
    from atmos_dagster.simulate.demo import create_demo

    typer.echo(f"Running the demo in {folder}, on simulated data.")
    _run(create_demo(folder), None)


def _ask(error: "OpenSettingError") -> str:
    try:
        return typer.prompt(error.question).strip()
    except typer.Abort:
        raise InputError(f"{error} Give it with --{error.setting.replace('_', '-')}.") from None


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder, new or existing.")],
    site: Annotated[str, typer.Option(help="A name for the site.")],
    lat: Annotated[float, typer.Option(help="Degrees north.")],
    lon: Annotated[float, typer.Option(help="Degrees east; west is negative.")],
    gauge: Annotated[
        str | None, typer.Option(help="A gauge table, a GHCN file or ghcn:STATION; by default, the reanalysis's rain.")
    ] = None,
    predictors: Annotated[
        list[str] | None, typer.Option(help="A netCDF file or quoted glob, repeatable; by default, Reanalysis 1.")
    ] = None,
    day_ends: Annotated[
        str | None, typer.Option(help='When a daily value ends: 07:00, 24:00 or "09:00 next day".')
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="Of the gauge's clock, such as America/New_York.")] = None,
    unit: Annotated[
        str | None, typer.Option(help="Of the gauge, if its header has none: mm, cm, m, in or 0.1mm.")
    ] = None,
    time_column: Annotated[str | None, typer.Option(help="The gauge table's column of times.")] = None,
    amount_column: Annotated[str | None, typer.Option(help="The gauge table's column of amounts.")] = None,
    date_order: Annotated[str | None, typer.Option(help="day-first or month-first.")] = None,
) -> None:
    """Write or extend atmos.toml, asking for what the gauge file leaves open."""
    from atmos_dagster.scaffold import add_site

    given = {
        "latitude": lat, "longitude": lon, "predictors": predictors or None, "truth": gauge, "day_ends": day_ends,
        "timezone": timezone, "unit": unit, "time_column": time_column, "amount_column": amount_column,
        "date_order": date_order,
    }  # fmt: skip
    survey = add_site(folder, site, given, _ask)
    typer.echo(f"Added {site} to {folder / 'atmos.toml'}.")
    if survey:
        leads = ", ".join(map(str, survey.lead_hours))
        typer.echo(
            f"Windows of {survey.window_hours} h at leads of {leads} h, from {survey.years[0]} to {survey.years[-1]}."
        )
    typer.echo(f"Next, in {folder}: atmos run")


@app.command()
def run(
    names: Names = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Download GHCN stations again.")] = False,
) -> None:
    """Materialize whatever is missing or out of date, and print the scores."""
    from atmos_dagster.config import load_project

    _run(load_project(), names, refresh)


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Serve Dagster's web UI and daemon on this machine only."""
    from atmos_dagster import instance, terminal
    from atmos_dagster.config import load_project
    from atmos_dagster.precip.site import SitePipeline

    project = load_project()
    instance.require_free(port)
    with terminal.progress():
        for name in project.select(None):
            SitePipeline(project, name).fetch_station()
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
    from atmos_dagster.precip.site import SitePipeline

    project = load_project()
    healthy = [terminal.print_status(SitePipeline(project, name)) for name in project.select(names)]
    raise typer.Exit(0 if all(healthy) else 1)


def main() -> None:
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and the free disk space, then run again.")
