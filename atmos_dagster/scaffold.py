"""`atmos init`: add a commented site to `atmos.toml`, asking for what its gauge file leaves open."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from atmos_dagster.config import FILE_NAME, GHCN_PREFIX, R1, Services, load_project, parse_project
from atmos_dagster.errors import InputError
from atmos_dagster.files import read_text, write_text
from atmos_dagster.precip.ingest import gauge_of
from atmos_dagster.precip.site import SitePipeline, Survey
from atmos_dagster.precip.survey import take_survey
from atmos_dagster.sources.readings import OpenSettingError

HEADER = f"""\
# An atmos project. Paths are relative to this file; docs/settings.md describes every key.

# [services]
# psl_url = "{Services().psl_url}"
# ghcn_url = "{Services().ghcn_url}"
# pause_seconds = {Services().pause_seconds}
"""
COMMENTS = {
    "latitude": "degrees north",
    "longitude": "degrees east; west is negative",
    "predictors": f'"{R1}", or netCDF files or globs',
    "truth": f'"{R1}", "ghcn:STATION", or a gauge file',
    "day_ends": "when the value dated D ends",
    "timezone": "of the gauge's clock",
    "window_hours": "length of the accumulation",
    "lead_hours": "from the analysis to the end of the window",
    "years": "first and last",
    "threshold_mm": "wet means at least this much",
    "test_from": "default: the last three years, or the last fifth of a short record",
    "recipe": '"paper" runs every experiment of the paper',
}


def _table(name: str, settings: dict[str, Any], hints: dict[str, str]) -> str:
    """JSON's strings, numbers and lists are TOML's too, so any text stays text."""
    lines = {key: f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()}
    lines |= {key: f"# {key} = {value}" for key, value in hints.items() if key not in settings}
    heading = name if name.isascii() and name.replace("-", "_").isidentifier() else json.dumps(name, ensure_ascii=False)
    body = (f"{line:<42} # {COMMENTS[key]}" if key in COMMENTS else line for key, line in lines.items())
    return f"\n[precip.{heading}]\n" + "\n".join(body) + "\n"


def _from_project(given: str, folder: Path) -> str:
    """A path as typed, rewritten to mean the same in the project's folder."""
    if given == R1 or given.lower().startswith(GHCN_PREFIX):
        return given
    path = Path(given).expanduser().resolve()
    if not path.exists() and (folder / given).exists():
        return given
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _survey(
    folder: Path, text: str, name: str, settings: dict[str, Any], ask: Callable[[OpenSettingError], str]
) -> Survey | None:
    """Complete `settings` until the site can be surveyed. A GHCN station waits for `atmos run` to download it."""
    while True:
        pipeline = SitePipeline(parse_project(text + _table(name, settings, {}), folder), name)
        if pipeline.site.station:
            return None
        try:
            if (gauge := gauge_of(pipeline)) and gauge.timezone and "timezone" not in settings:
                raise OpenSettingError(
                    f"{pipeline.gauge_path} does not say which time zone its clock keeps.",
                    "timezone",
                    "Which time zone does the gauge's clock keep (UTC, America/New_York, ...)?",
                )
            return take_survey(pipeline)
        except OpenSettingError as error:
            if error.setting in settings:
                raise
            settings[error.setting] = ask(error)


def add_site(folder: Path, name: str, given: dict[str, Any], ask: Callable[[OpenSettingError], str]) -> Survey | None:
    """Nothing is written unless the site is usable."""
    folder = folder.resolve()
    path, settings = folder / FILE_NAME, {key: value for key, value in given.items() if value is not None}
    text = read_text(path).replace("\r\n", "\n").rstrip() + "\n" if path.exists() else HEADER
    if path.exists() and name in load_project(folder).precip:
        raise InputError(f"{path} has a site {name!r} already. Edit it there, or choose another name.")
    if "truth" in settings:
        settings["truth"] = _from_project(settings["truth"], folder)
    if "predictors" in settings:
        patterns = [_from_project(each, folder) for each in settings["predictors"]]
        settings["predictors"] = patterns if len(patterns) > 1 else patterns[0]
    hints = {"predictors": f'"{R1}"', "truth": f'"{R1}"', "threshold_mm": "2.54", "recipe": '"default"'}
    if survey := _survey(folder, text, name, settings, ask):
        settings |= {"window_hours": survey.window_hours, "lead_hours": survey.lead_hours}
        hints |= {"years": str([survey.years[0], survey.years[-1]]), "test_from": f"{survey.years[-1]}-01-01"}
    write_text(path, text + _table(name, settings, hints))
    return survey
