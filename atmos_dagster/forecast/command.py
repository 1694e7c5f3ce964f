"""`atmos forecast`: issue for each site and time, then print."""

import json
from collections.abc import Sequence
from datetime import date, datetime
from typing import Literal

from atmos_dagster.config import FILE_NAME, Project
from atmos_dagster.errors import InputError
from atmos_dagster.forecast.issue import Issuer
from atmos_dagster.forecast.logbook import Forecast
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.report.forecast import notes_of, origin_text, period_text, windows_of
from atmos_dagster.terminal import err, out, print_table, progress

TRY_LATER = 75  # EX_TEMPFAIL


def _print_forecast(forecasts: list[Forecast], outdated: str | None) -> None:
    simulated = " (SIMULATED data: not a real forecast)" * forecasts[0]["simulated"]
    out.print(f"\n{forecasts[0]['site']}{simulated}", style="bold")
    if outdated:
        out.print(f"NOT TODAY'S FORECAST: {outdated}.", style="red")
    out.print("\n".join(map(origin_text, forecasts)))
    print_table(
        [
            {
                "UTC": period_text(row["window_start"], row["window_end"]),
                "Local": f"{period_text(row['local_start'], row['local_end'], local=True)} {row['state']}".strip(),
                "Wet": f"{row['probability']:.0%}",
                "mm": f"{row['amount_mm']:.1f}",
                "5-95%": f"{row['p05_mm']:.1f}-{row['p95_mm']:.1f}",
                "GFS": "–" if row["gfs_mm"] is None else f"{row['gfs_mm']:.1f}",
            }
            for row in windows_of(forecasts)
        ]
    )
    for note in notes_of(forecasts):
        out.print(note, style="yellow")


def _sites(project: Project, names: list[str] | None) -> list[str]:
    sites = project.select(names)
    if not names:
        sites = [name for name, site in project.precip.items() if site.forecast_from != "none"]
    for name in set(sites) & set(project.cloud):
        raise InputError(f"{name} is a cloud retrieval, which has no forecasts. Use `atmos retrieve`.")
    if not sites:
        raise InputError(f"{project.folder / FILE_NAME} has no site to forecast. Add one with `atmos init`.")
    return sites


def forecast_sites(
    project: Project, names: list[str] | None, times: Sequence[date | None], show: Literal["tables", "json", "none"]
) -> int:
    """Each of `times` is a day, a time, or None for now. One failure stops no other. Returns the exit code."""
    issuers: dict[str, Issuer] = {}
    shown: list[tuple[list[Forecast], str | None]] = []
    setbacks, sites = set(), _sites(project, names)
    with progress(err):
        for at in times:  # day by day, so that the sites share each download while it is in the cache
            for name in list(sites):
                try:
                    issuer = issuers[name] = issuers.get(name) or Issuer(SitePipeline(project, name))
                    found = issuer.newest(at) if at is None or isinstance(at, datetime) else issuer.on_day(at)
                    shown.append(
                        (found, None if at else issuer.logbook.age_fault(datetime.fromisoformat(found[-1]["issued"])))
                    )
                except InputError as error:
                    setbacks.add(setback := getattr(error, "setback", "failed"))
                    err.print(f"No forecast for {name}: {error}", style="yellow" if setback == "waiting" else "red")
                    if setback == "failed":  # no model, or no connection: the other days would fare the same
                        sites.remove(name)
        for issuer in issuers.values():
            issuer.publish()
            if issuer.new or issuer.logbook.refusal:
                from atmos_dagster.launch import record_forecasts

                record_forecasts(issuer)
    if show == "json":
        print(json.dumps([each | {"out_of_date": bool(fault)} for found, fault in shown for each in found], indent=1))
    elif show == "tables" and issuers:
        for found, fault in shown if len(times) == 1 else ():
            _print_forecast(found, fault)
        for name, issuer in issuers.items() if len(times) > 1 else ():
            out.print(f"{name}: {len(issuer.new)} forecasts issued for {len(times)} days")
        out.print(f"\nForecast page: {project.folder / 'forecasts' / 'index.html'}")
    return 1 if setbacks - {"waiting"} else TRY_LATER * len(setbacks)
