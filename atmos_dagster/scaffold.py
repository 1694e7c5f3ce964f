"""`atmos init`: add a commented site or retrieval to `atmos.toml`, asking for what its files leave open."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from atmos_dagster.cloud.matchups import read_source
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.config import FILE_NAME, GHCN_PREFIX, R1, Services, load_project, parse_project, read_settings
from atmos_dagster.config.cloud import MODIS_CALIOP
from atmos_dagster.errors import InputError, OpenSettingError, SettingError
from atmos_dagster.files import write_text
from atmos_dagster.precip.site import SitePipeline, Survey
from atmos_dagster.precip.survey import find_coverage, survey_of
from atmos_dagster.sources import columns, stations
from atmos_dagster.sources.gauge import Gauge, read_gauge
from atmos_dagster.sources.gauge.summary import summary

Ask = Callable[[OpenSettingError], str]
Say = Callable[[str], None]
Outcome = TypeVar("Outcome")
NEAREST = "nearest"
TABLE_QUESTIONS = {
    "target": "Which is the cloud top pressure, in hPa?",
    "predictors": "Which are the predictors (with commas between)?",
}
HEADER = f"""\
# An atmos project. Paths are relative to this file; docs/settings.md describes every key.

# [services]
# psl_url = "{Services().psl_url}"
# ghcn_url = "{Services().ghcn_url}"
# gfs_url = "{Services().gfs_url}"
# pause_seconds = {Services().pause_seconds}
"""
COMMENTS = {
    "latitude": "degrees north",
    "longitude": "degrees east; west is negative",
    "matchups": "atrain_match files, tables or URLs",
    "target": "hPa; zero, negative or empty means no cloud",
    "group": "rows of one group never straddle a split",
    "test_groups": "default: a fifth of the groups",
    "nwp": "temperature, geopotential, humidity and surface pressure, for swaths",
    "retrieve": "swaths that `atmos run` retrieves",
    "truth": f'"{R1}", "ghcn:STATION", or gauge files',
    "day_ends": "when the value dated D ends",
    "timezone": "of the gauge's clock",
    "window_hours": "length of the accumulation",
    "lead_hours": "from the analysis to the end of the window",
    "years": "first and last",
    "threshold_mm": "wet means at least this much",
    "test_from": "default: the last three years, or the last fifth of a short record",
    "method": '"guided" applies the model to GFS\'s forecast fields: more skill, larger downloads',
    "recipe": '"paper" runs every experiment of the paper',
}


def _table(product: str, name: str, settings: dict[str, Any], hints: dict[str, str]) -> str:
    """JSON's strings, numbers and lists are TOML's too, so any text stays text."""
    lines = {key: f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()}
    lines |= {key: f"# {key} = {value}" for key, value in hints.items() if key not in settings}
    heading = name if name.isascii() and name.replace("-", "_").isidentifier() else json.dumps(name, ensure_ascii=False)
    body = (f"{line:<42} # {COMMENTS[key]}" if key in COMMENTS else line for key, line in lines.items())
    return f"\n[{product}.{heading}]\n" + "\n".join(body) + "\n"


def _from_project(given: str, folder: Path) -> str:
    """A path as typed, rewritten to mean the same in the project's folder."""
    if given in (R1, MODIS_CALIOP, NEAREST) or given.lower().startswith((GHCN_PREFIX, "http://", "https://")):
        return given
    path = Path(given).expanduser().resolve()
    if not path.exists() and (folder / given).exists():
        return given
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _settle(attempt: Callable[[], Outcome], settings: dict[str, Any], ask: Ask) -> Outcome:
    """Complete `settings` until `attempt` succeeds. An answer that is refused is asked for again."""
    last: OpenSettingError | None = None
    while True:
        try:
            return attempt()
        except InputError as error:
            if last and (isinstance(error, SettingError) or getattr(error, "setting", None) == last.setting):
                open_ = OpenSettingError(str(error), last.setting, f"{error}\n{last.question}")
            elif isinstance(error, OpenSettingError) and error.setting not in settings:
                open_ = last = error
            else:
                raise
        settings[open_.setting] = ask(open_)


def _pipeline(folder: Path, text: str, name: str, settings: dict[str, Any]) -> SitePipeline:
    return SitePipeline(parse_project(text + _table("precip", name, settings, {}), folder), name)


def _nearest_station(pipeline: SitePipeline, cache: Path, say: Say) -> str:
    site = pipeline.site
    say("Looking for GHCN stations nearby. The lists are 45 MB.")
    found = stations.nearest(site.latitude, site.longitude, pipeline.project.services, cache)
    say(f"  {'Station':<42}  {'km':>5}  Years of the last {stations.FULL_YEARS}  Last report")
    for each in found.itertuples():
        last = "none" if pd.isna(each.last_report) else f"{each.last_report:%Y-%m-%d}"
        verdict = "taken" if each.Index == found.index[0] else "" if each.is_fit else "too short or too old"
        say(f"  {each.Index} {each.name:<30}  {each.km:5.1f}  {each.years:20.1f}  {last:<11}  {verdict}".rstrip())
    return GHCN_PREFIX + found.index[0]


def _survey(folder: Path, text: str, name: str, settings: dict[str, Any], ask: Ask, say: Say) -> Survey | None:
    """A station that the user names waits for `atmos run` to download it."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = (pipeline := _pipeline(folder, text, name, settings)).gauge_paths
        if pipeline.site.station:
            return None
        if settings.get("truth") == NEAREST:
            settings["truth"] = _nearest_station(pipeline, Path(scratch), say)
            paths = [Path(scratch) / settings["truth"].removeprefix(GHCN_PREFIX)]
            stations.fetch_station(paths[0].name, paths[0], pipeline.project.services, Path(scratch))

        def read() -> Gauge:
            site = _pipeline(folder, text, name, settings).site
            return read_gauge(paths, site, site.longitude)

        gauge = _settle(read, settings, ask) if paths else None
    pipeline = _pipeline(folder, text, name, settings)
    if gauge:
        say(f"\n{summary(gauge, pipeline.truth_name)}\n")
    return survey_of(pipeline, gauge, find_coverage(pipeline))


def _begin(folder: Path, name: str, given: dict[str, Any], *paths: str) -> tuple[str, dict[str, Any]]:
    """The file's text so far, and the given settings with those named by `paths` rewritten for it."""
    path, settings = folder / FILE_NAME, {key: value for key, value in given.items() if value is not None}
    if path.exists() and name in load_project(folder).names:
        raise InputError(f"{path} has a site {name!r} already. Edit it there, or choose another name with --site.")
    for key in (key for key in paths if key in settings):
        patterns = [_from_project(each, folder) for each in settings[key]]
        settings[key] = patterns if len(patterns) > 1 else patterns[0]
    return read_settings(path).rstrip() + "\n" if path.exists() else HEADER, settings


def add_site(folder: Path, name: str, given: dict[str, Any], ask: Ask, say: Say) -> str:
    """Return what was done. Nothing is written unless the site is usable."""
    folder, done = folder.resolve(), f"Added {name} to {folder / FILE_NAME}."
    text, settings = _begin(folder, name, given, "truth", "predictors")
    hints = {"predictors": f'"{R1}"', "truth": f'"{R1}"', "threshold_mm": "2.54", "recipe": '"default"'}
    hints["method"] = '"extrapolated"'
    if survey := _survey(folder, text, name, settings, ask, say):
        first, last, leads = survey.years[0], survey.years[-1], ", ".join(map(str, survey.lead_hours))
        settings |= {"window_hours": survey.window_hours, "lead_hours": survey.lead_hours}
        hints |= {"years": str([first, last]), "test_from": f"{last}-01-01"}
        done += f"\nWindows of {survey.window_hours} h at leads of {leads} h, from {first} to {last}."
    write_text(folder / FILE_NAME, text + _table("precip", name, settings, hints))
    return done


def add_retrieval(folder: Path, name: str, given: dict[str, Any], ask: Ask) -> str:
    """The same for a cloud retrieval, whose first local file is tried."""
    folder = folder.resolve()
    text, settings = _begin(folder, name, given, "matchups")
    done = f"Added {name} to {folder / FILE_NAME}."
    hints = {"test_groups": "[]", "nwp": '"nwp/*.nc"', "retrieve": '"swaths/*.nc"', "recipe": '"default"'}

    def pipeline() -> CloudPipeline:
        return CloudPipeline(parse_project(text + _table("cloud", name, settings, {}), folder), name)

    if (first := next(iter(pipeline().sources.values()))).exists():
        if first.suffix.lower() in set(columns.SUFFIXES) - {".npz"}:
            names = columns.read_columns(first, settings.get("sheet")).columns
            choices = f"{first} has the columns {', '.join(names[:60])}."
            for at, key in enumerate([key for key in TABLE_QUESTIONS if key not in settings]):
                question = f"{choices}\n" * (at == 0) + TABLE_QUESTIONS[key]
                settings[key] = ask(OpenSettingError(f"{choices} A table needs `{key}`.", key, question))
            if "group" not in settings:
                hints = {"group": '"orbit"', "recipe": '"default"'}
                done += "\nSet `group` there to the column of orbits or sites: a random split flatters the scores."
            listed = settings["predictors"]
            settings["predictors"] = [
                each.strip() for each in (listed if isinstance(listed, str) else ",".join(listed)).split(",")
            ]
        read_source(pipeline(), first)
    write_text(folder / FILE_NAME, text + _table("cloud", name, settings, hints))
    return done
