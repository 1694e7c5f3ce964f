"""The forecast page: every site's newest forecast, its scoreboard and its model. Charts are SVG, so it is quick."""

from datetime import datetime
from pathlib import Path
from typing import Any

from atmos_dagster import clock
from atmos_dagster.config import R1, Project
from atmos_dagster.files import locked, write_json
from atmos_dagster.forecast.logbook import Forecast, Logbook
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.report.page import write_page

UNVERIFIED = "Not yet verified on GFS input: the model learned on a reanalysis, and its skill on GFS is unmeasured."


def windows_of(forecasts: list[Forecast]) -> list[dict[str, Any]]:
    """In order of time, each with its `state` at this moment."""
    now, rows = str(clock.now()), []
    for forecast in forecasts:
        for window in forecast["windows"]:
            state = "over" if window["window_end"] <= now else "under way" if window["window_start"] < now else ""
            rows.append(window | {"state": state, "ends": datetime.fromisoformat(window["local_end"])})
    return sorted(rows, key=lambda row: (row["window_end"], row["lead_hours"]))


def period_text(start: str, end: str, local: bool = False) -> str:
    first, last = datetime.fromisoformat(start), datetime.fromisoformat(end)
    pattern = "%a %H:%M" if local else "%d %b %H:%M"
    return f"{first:{pattern}}–{last:{'%H:%M' if last - first < 20 * clock.HOUR else pattern}}"


def origin_text(forecast: Forecast) -> str:
    issued = datetime.fromisoformat(forecast["issued"])
    source = "GFS's run" if forecast["input"] == "gfs" else "the predictor files"
    fit = ", as fitted before the test period" * (forecast["model_fit"] == "evaluated")
    return (
        f"From {source} of {issued:%Y-%m-%d %H:%M} UTC, {clock.span(clock.now() - issued)} old, by model version "
        f"{forecast['model_version']}{fit}. Wet is at least {forecast['threshold_mm']:g} mm in "
        f"{forecast['window_hours']} h; local time is UTC{forecast['windows'][0]['local_end'][19:]}."
    )


def notes_of(forecasts: list[Forecast]) -> list[str]:
    unverified = any(window["verified_on_gfs"] is False for each in forecasts for window in each["windows"])
    return list(dict.fromkeys([*[UNVERIFIED] * unverified, *(note for each in forecasts for note in each["notes"])]))


def _site(logbook: Logbook) -> dict[str, Any]:
    forecasts, (errors, warnings) = logbook.latest(), logbook.problems()
    issued = [datetime.fromisoformat(each["issued"]) for each in forecasts]
    return {
        "site": logbook.pipeline.name,
        "report": f"../reports/{logbook.pipeline.folder_name}/index.html",
        "current": bool(forecasts) and not logbook.overdue(),
        "current_until": logbook.timetable.overdue_at(issued[-1]) if issued else None,
        "problems": [*errors, *warnings],
        "forecasts": forecasts,
        "scoreboard": logbook.scoreboard()["rows"],
        "verified_against_gfs": logbook.version.about["truth"] == R1,
        "champion": logbook.version.number,
        "last_retrain": str(logbook.pipeline.registry.versions()[-1]),
    }


def write_forecast_page(project: Project) -> Path:
    folder = project.folder / "forecasts"
    with locked(project.state_folder / "forecast-page.lock"):  # so that the last to write has read the newest
        logbooks = [Logbook(SitePipeline(project, name)) for name in project.precip]
        sites = [_site(each) for each in logbooks if each.champion]
        write_json(folder / "index.json", {"written": clock.now(), "sites": sites})
        return write_page(
            folder / "index.html", "forecast.html", sites=sites, written=clock.now(), windows_of=windows_of,
            period_text=period_text, origin_text=origin_text, notes_of=notes_of,
            simulated=any(each["simulated"] for site in sites for each in site["forecasts"]),
        )  # fmt: skip
