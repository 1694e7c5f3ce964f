"""`atmos init` and `atmos gauge`, which share the options that say how a gauge is read."""

from pathlib import Path
from typing import Annotated, Any

import typer

from atmos_dagster.errors import InputError, OpenSettingError

OPTION_OF = {"missing_values": "missing", "trace_values": "trace"}


def option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


DayEnds = Annotated[str | None, option('When a daily value ends: 07:00, 24:00, "09:00 next day" or 00:00.')]
Timezone = Annotated[str | None, option("Of the gauge's clock, such as America/New_York.")]
Unit = Annotated[str | None, option("Of the gauge, if its header has none: mm, cm, m, in or 0.1mm.")]
Sheet = Annotated[str | None, option("Of a workbook with several tables.")]
TimeColumn = Annotated[str | None, option("The gauge table's column of times.")]
AmountColumn = Annotated[str | None, option("The gauge table's column of amounts.")]
DateOrder = Annotated[str | None, option("day-first or month-first.")]
Where = Annotated[list[str] | None, option("Keep only the rows with COLUMN=VALUE. Repeatable.")]
Missing = Annotated[list[str] | None, option("A number or word that means unknown. Repeatable.", "--missing")]
Trace = Annotated[list[str] | None, option("A number or word that means a trace, or dry. Repeatable.", "--trace")]
TipMm = Annotated[float | None, option("The rain of one tip, for a log or counts of a bucket's tips.")]
Amounts = Annotated[str | None, option("per-period or running, if the values leave it in doubt.")]
PeriodHours = Annotated[int | None, option("The hours that a value covers, if rows come more often than that.")]
Latitude = Annotated[float | None, option("Degrees north.")]
Longitude = Annotated[float | None, option("Degrees east; west is negative.")]


def with_options(error: InputError) -> str:
    """The message, and the option for each gauge setting that it names."""
    from atmos_dagster.config import GaugeSettings

    named = [error.setting] if isinstance(error, OpenSettingError) else []
    named += [key for key in GaugeSettings.model_fields if f"`{key}`" in str(error) and key not in named]
    options = " or ".join(f"--{OPTION_OF.get(key, key).replace('_', '-')}" for key in named)
    return f"{error} Give it with {options}." if options else str(error)


def _ask(error: OpenSettingError) -> str:
    try:
        return typer.prompt(error.question).strip()
    except typer.Abort:
        raise error from None


def _gauge_settings(context: typer.Context) -> dict[str, Any]:
    """The options that were given, by their keys in atmos.toml."""
    from atmos_dagster.config import GaugeSettings

    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in context.params.items()
        if key in GaugeSettings.model_fields and value not in (None, (), [])
    }


def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder, new or existing.")],
    site: Annotated[str | None, option("A name for the site, or for the retrieval.")] = None,
    lat: Latitude = None,
    lon: Longitude = None,
    gauge: Annotated[
        list[str] | None,
        option("A gauge file or quoted glob (repeatable), ghcn:STATION or nearest; else the reanalysis's rain."),
    ] = None,
    predictors: Annotated[
        list[str] | None, option("A netCDF or GRIB file or quoted glob; with --matchups, a column. Repeatable.")
    ] = None,
    daily_values: Annotated[str | None, option("instantaneous, if daily predictors are no means.")] = None,
    day_ends: DayEnds = None,
    timezone: Timezone = None,
    unit: Unit = None,
    sheet: Sheet = None,
    time_column: TimeColumn = None,
    amount_column: AmountColumn = None,
    date_order: DateOrder = None,
    where: Where = None,
    missing_values: Missing = None,
    trace_values: Trace = None,
    tip_mm: TipMm = None,
    amounts: Amounts = None,
    period_hours: PeriodHours = None,
    matchups: Annotated[
        list[str] | None, option("Add a cloud retrieval: a file, quoted glob or URL. Repeatable.")
    ] = None,
    target: Annotated[str | None, option("The matchup table's column of cloud top pressure, in hPa.")] = None,
    group: Annotated[str | None, option("The matchup table's column of orbits or sites.")] = None,
) -> None:
    """Write or extend atmos.toml, asking for what the files leave open."""
    from atmos_dagster.scaffold import add_retrieval, add_site

    if matchups and not (lat is None and lon is None and not gauge):
        raise InputError(
            "--matchups adds a cloud retrieval, which takes no --lat, --lon or --gauge. Run init once for each."
        )
    if not matchups and (site is None or lat is None or lon is None):
        raise InputError("Give --site, --lat and --lon for precipitation, or --matchups for a cloud retrieval.")
    try:
        if matchups:
            given = {"matchups": matchups, "target": target, "predictors": predictors or None, "group": group}
            typer.echo(add_retrieval(folder, site or "cloud", given | {"sheet": sheet}, _ask))
        else:
            place = {"latitude": lat, "longitude": lon, "predictors": predictors or None, "truth": gauge or None}
            chosen = place | {"daily_values": daily_values} | _gauge_settings(context)
            typer.echo(add_site(folder, str(site), chosen, _ask, typer.echo))
    except InputError as error:
        raise InputError(with_options(error)) from None
    typer.echo(f"Next, in {folder}: atmos run")


def gauge(
    context: typer.Context,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="One gauge's tables, zips or GHCN files.")],
    output: Annotated[Path | None, option("Write the records as CSV: start, end, precip_mm.", "--output", "-o")] = None,
    lat: Latitude = None,
    lon: Longitude = None,
    day_ends: DayEnds = None,
    timezone: Timezone = None,
    unit: Unit = None,
    sheet: Sheet = None,
    time_column: TimeColumn = None,
    amount_column: AmountColumn = None,
    date_order: DateOrder = None,
    where: Where = None,
    missing_values: Missing = None,
    trace_values: Trace = None,
    tip_mm: TipMm = None,
    amounts: Amounts = None,
    period_hours: PeriodHours = None,
) -> None:
    """Show how a gauge is read: its columns, unit, zone and step, what is dropped, and its totals. Needs no project."""
    from atmos_dagster.sources.gauge.command import show_gauge

    try:
        typer.echo(show_gauge(files, _gauge_settings(context), lon, output))
    except InputError as error:
        raise InputError(with_options(error)) from None
