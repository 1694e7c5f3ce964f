"""The `atmos` command. Each subcommand imports what it needs, so that `--help` and idle runs are quick."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from datetime import UTC, date, datetime
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from atmos_dagster import clock, setup_cli
from atmos_dagster.errors import InputError, explain
from atmos_dagster.setup_cli import option, with_options

if TYPE_CHECKING:
    from atmos_dagster.config import Project

app = typer.Typer(
    help="Train, verify and run precipitation and cloud top models. Commands use the project in the current folder.",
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
            except (InputError, OSError) as error:
                terminal.err.print(f"Error in {name}: {explain(error)}", style="red")
    for pipeline in finished:
        terminal.print_scores(pipeline)
    if len(finished) < len(names):
        raise typer.Exit(1)


def _forecast(
    project: "Project",
    names: list[str] | None,
    times: Sequence[date | None],
    as_json: bool = False,
    quiet: bool = False,
) -> None:
    from atmos_dagster.forecast.command import forecast_sites

    if code := forecast_sites(project, names, times, "json" if as_json else "none" if quiet else "tables"):
        raise typer.Exit(code)


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo")) -> None:
    """Simulate inputs, run both products, forecast and write the pages, all offline."""
    from atmos_dagster.simulate.demo import create_demo, demo_days

    typer.echo(f"Running the demo in {folder}, on simulated data.")
    project = create_demo(folder)
    _run(project, None)
    typer.echo("\nForecasting from a simulated GFS, first for past days, to fill the scoreboard.")
    _forecast(project, None, demo_days(), quiet=True)
    _forecast(project, None, [None])


app.command()(setup_cli.init)
app.command()(setup_cli.gauge)


@app.command()
def run(
    names: Names = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Download GHCN stations and matchups again.")] = False,
) -> None:
    """Materialize whatever is missing or out of date, and print the scores."""
    from atmos_dagster.config import load_project

    _run(load_project(), names, refresh)


def _parse_time(text: str) -> date:
    """A day, or a time in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"{text!r} is not a time. Write 2026-05-01, or 2026-05-01T06:00 in UTC.") from None
    if (moment := moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment) > clock.now():
        raise InputError(f"{text} is in the future. Leave out --at for the newest forecast.")
    return moment.date() if len(text.strip()) <= len("2026-05-01") else moment


@app.command()
def forecast(
    names: Names = None,
    at: Annotated[
        str | None, option("A past time, for the last analysis by then; or a day, for its daily one.")
    ] = None,
    until: Annotated[str | None, option("Backfill: every day from --at to this one.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Issue and print the newest forecast. Exits with 75 if its input is not published yet."""
    from atmos_dagster.config import load_project

    times = [_parse_time(at) if at else None]
    if until:
        if not times[0] or (first := times[0].toordinal()) > (last := _parse_time(until).toordinal()):
            raise InputError("--until needs an earlier day in --at.")
        times = [date.fromordinal(day) for day in range(first, last + 1)]
    _forecast(load_project(), names, times, as_json)


@app.command()
def versions(names: Names = None) -> None:
    """List the stored model versions, and why each did or did not become the champion."""
    from atmos_dagster import terminal
    from atmos_dagster.config import load_project
    from atmos_dagster.products import pipeline_of

    project = load_project()
    for name in project.select(names):
        terminal.print_versions(pipeline_of(project, name))


@app.command()
def rollback(
    name: Annotated[str, typer.Argument(help="A site or retrieval in atmos.toml.")],
    version: Annotated[int | None, typer.Argument(help="By default, the champion before this one.")] = None,
) -> None:
    """Make a stored version the champion. Later retrains must beat it."""
    from atmos_dagster.config import load_project
    from atmos_dagster.products import pipeline_of

    project = load_project()
    chosen = pipeline_of(project, project.select([name])[0]).registry.choose(version)
    typer.echo(f"{name}: the champion is now version {chosen.number}, of {chosen.created} UTC.")


@app.command()
def retrieve(
    name: Annotated[str, typer.Argument(help="A cloud retrieval in atmos.toml.")],
    files: Annotated[list[Path], typer.Argument(help="Swaths or tables.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder, or for one input a .nc file.")],
    nwp: Annotated[list[str] | None, option("An NWP file or quoted glob, repeatable; else the setting `nwp`.")] = None,
    cloud_mask: Annotated[
        list[Path] | None, option("A cloud mask to use in place of the learned one, for each swath.")
    ] = None,
    other_instrument: Annotated[
        bool, typer.Option("--other-instrument", help="Allow an imager that the model has not seen.")
    ] = False,
    sheet: Annotated[str | None, option("Of a workbook with several tables.")] = None,
) -> None:
    """Retrieve cloud top pressure and height, as netCDF and a picture."""
    from atmos_dagster.cloud.model import Retriever
    from atmos_dagster.cloud.pipeline import CloudPipeline
    from atmos_dagster.cloud.retrieve import retrieve_file
    from atmos_dagster.config import load_project

    project = load_project()
    if (name := project.select([name])[0]) not in project.cloud:
        raise InputError(f"atmos.toml has no [cloud.{name}]. Its retrievals are: {', '.join(project.cloud) or 'none'}.")
    if (len(files) > 1 and output.suffix.lower() == ".nc") or len(cloud_mask or files) != len(files):
        raise InputError("Several files need a folder for --output, and a --cloud-mask each or none.")
    pipeline = CloudPipeline(project, name)
    model, nwp_files = Retriever.of(pipeline), pipeline.find_files("nwp", nwp or pipeline.settings.nwp or ())
    failed = False
    for file, mask in zip_longest(files, cloud_mask or ()):
        try:
            typer.echo(retrieve_file(model, file, output, nwp_files, mask, other_instrument, sheet))
        except InputError as error:
            typer.echo(f"Error: {with_options(error)}", err=True)
            failed = True
    raise typer.Exit(int(failed))


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Run the schedules and sensors, and serve Dagster's web UI on this machine only."""
    from atmos_dagster import instance, launch, terminal
    from atmos_dagster.config import load_project
    from atmos_dagster.products import pipeline_of

    project = load_project()
    instance.require_free(port)
    instance.claim_daemon(project)
    launch.close_dead_runs(project)
    with terminal.progress():
        for name in project.select(None):
            try:
                pipeline_of(project, name).download()
            except InputError as error:  # the other sites must start, and this one is tried again
                terminal.err.print(f"Error in {name}: {error}", style="red")
    typer.echo(f"The UI will be at http://{instance.LOOPBACK}:{port} in a few seconds. Stop it with Ctrl-C.")
    instance.become_ui(project, port)


@app.command()
def worker() -> None:
    """Take training steps from the queue named under [cluster], until stopped."""
    from atmos_dagster.config import FILE_NAME, load_project

    if not (project := load_project()).cluster:
        raise InputError(f"{project.folder / FILE_NAME} has no [cluster]. Add one, as docs/cluster.md shows.")
    from atmos_dagster.assets.cluster import work

    typer.echo("Waiting for steps. Stop with Ctrl-C.")
    work(project.cluster)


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
    """Show each site's data age, champions, forecasts and failures. Exits with 1 if anything needs attention."""
    from atmos_dagster import terminal
    from atmos_dagster.config import load_project
    from atmos_dagster.products import pipeline_of

    project = load_project()
    healthy = [terminal.print_status(pipeline_of(project, name)) for name in project.select(names)]
    raise typer.Exit(0 if all(healthy) else 1)


def main() -> None:
    # OpenMP's threads spin while they wait, which makes boosting ten times slower beside any other work.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # A background job inherits an ignored SIGINT, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Importing the libraries makes millions of lasting objects, which the collector would keep searching in vain.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {explain(error)}")
