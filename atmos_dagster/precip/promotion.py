"""Register the operational model with all that a forecast needs, and test it against the champion."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster.config import R1
from atmos_dagster.errors import InputError
from atmos_dagster.files import fingerprint, read_json
from atmos_dagster.pipeline import Result
from atmos_dagster.precip import features, limits, operational
from atmos_dagster.precip.cases import Cases
from atmos_dagster.precip.model import CHAMPIONS_FILE, Champions
from atmos_dagster.precip.site import GFS_ARCHIVE_START, SAMPLE_FILE, SitePipeline, daily_values_of
from atmos_dagster.precip.timing import HOUR, MIDNIGHT
from atmos_dagster.registry import CASES_FILE, Decision, Version, challenge
from atmos_dagster.sources import gfs_names
from atmos_dagster.sources.fields import Fields

RECENT = 400 * 24 * HOUR
FEWEST_CASES_TO_COMPARE = 10
USUAL_SHARE_OF_ISSUES = 0.2


def _source(pipeline: SitePipeline, catalogue: pd.DataFrame) -> tuple[str, str | None]:
    """Where live input comes from and, if GFS was near to being it, why it is not."""
    site = pipeline.site
    if site.forecast_from == "files":
        return "files", None
    if site.downloads_fields or site.learns_gfs_fields_only:
        return "gfs", None
    known = [name for name, found in gfs_names.equivalents(catalogue).items() if found]
    if not (known and pipeline.survey.cell_degrees and gfs_names.are_reanalysis_names(known)):
        return "files", None
    if lacking := sorted(set(catalogue["field"]) - set(known)):
        return "files", (
            f"Forecast from the predictor files, as GFS lacks {', '.join(lacking)}. "
            'Set forecast_from = "gfs" to train without.'
        )
    return "gfs", None


def _window_clock(pipeline: SitePipeline, ends: pd.Series) -> dict[str, Any]:
    """The clock, the gauge's or UTC, on which recent windows end at a steady time; and that time."""
    spacing, clocks = min(pipeline.survey.window_hours, 24) * HOUR, []
    for zone in (pipeline.survey.timezone or pipeline.site.timezone or "UTC", "UTC"):
        phases = (ends.dt.tz_localize("UTC").dt.tz_convert(zone).dt.tz_localize(None) - MIDNIGHT) % spacing
        latest = phases.tail(15).mode().iloc[0]
        clocks.append(((phases == latest).mean(), {"zone": zone, "minutes": round(60 * (latest / HOUR))}))
    return max(clocks, key=lambda clock: clock[0])[1]


def _issue_hours(cases: Cases) -> dict[str, list[int]]:
    """The hours that each lead has lately been trained for; an observer's old reading hour is of no use."""
    hours = {}
    for lead, trained_lead in cases.pipeline.survey.trained_leads.items():
        times = cases.labels[f"observed_mm_{trained_lead}h"].dropna().index - (lead - trained_lead) * HOUR
        counts = times[times > times[-1] - RECENT].hour.value_counts()
        hours[str(lead)] = sorted(counts.index[counts >= USUAL_SHARE_OF_ISSUES * counts.max()].tolist())
    return hours


def _sample(pipeline: SitePipeline, fields: Fields, test_from: pd.Timestamp) -> Fields:
    """Reanalysis to compare GFS with, spread over the months.

    Times are ranked by a hash, so that sites, and versions of one site, ask for the same GFS files.
    """
    own = fields.values.loc[GFS_ARCHIVE_START : pipeline.own_fields_until]
    times = own.index[own.notna().mean(axis=1) > 0.9].to_frame(name="time").reset_index(drop=True)
    times = times.assign(
        off_cycle=times["time"].dt.hour % 6, tested=times["time"] >= test_from, order=times["time"].map(fingerprint)
    ).sort_values(["off_cycle", "tested", "order"])
    turn = times.groupby(times["time"].dt.month).cumcount().sort_values(kind="stable")
    chosen = times["time"][turn.index[: pipeline.project.operations.correction_samples]]
    return replace(fields, values=own.loc[chosen.sort_values()].rename_axis("time"))


def _about(pipeline: SitePipeline, cases: Cases, fields: Fields, challenger: Champions) -> dict[str, Any]:
    site, survey = pipeline.site, pipeline.survey
    source, source_note = _source(pipeline, fields.catalogue[challenger.encoder.notes_["used"]])
    ends = cases.labels.filter(like="window_end").stack().dropna().drop_duplicates().sort_values()
    question = site.pick("latitude", "longitude", "threshold_mm", "method", "day_ends", "timezone")
    question |= {"window_hours": survey.window_hours, "truth": "gauge" if site.has_gauge else R1}
    if site.timezone == "UTC" and (champion := pipeline.registry.champion()) and not champion.about["timezone"]:
        question["timezone"] = None  # it was trained in UTC, so naming that zone must not start a new live record
    return question | {
        "question": fingerprint(question),
        "purpose": fingerprint(
            question, survey.lead_hours, source, challenger.chosen["heavy_mm"], cases.notes["simulated"]
        ),
        "source": source,
        "source_note": source_note,
        "issue_hours": _issue_hours(cases),
        "trained_leads": challenger.chosen["trained_leads"],
        "offset_hours": survey.offset_hours,
        "heavy_mm": challenger.chosen["heavy_mm"],
        "daily_values": site.daily_values,
        "analyses_key": pipeline.analyses_key,
        "cell_degrees": survey.cell_degrees,
        "window_clock": _window_clock(pipeline, ends[ends > ends.max() - RECENT]),
        "test_from": str(cases.test_from),
        "data_until": str(max(ends.max(), cases.issued[-1] + max(survey.offset_hours) * HOUR)),
        "own_fields_until": str(pipeline.own_fields_until),
        "simulated": cases.notes["simulated"],
        "limits": limits.limits_of(fields),
    }


def _losses(champions: Champions, cases: Cases, fields: Fields, start: pd.Timestamp) -> pd.Series:
    """Squared errors by lead and issue time, from `start` on."""
    first = start + min(champions.encoder.needed_hours) * HOUR
    inputs = champions.encoder.transform(replace(fields, values=fields.values.loc[first:])).loc[start:]
    wet = pd.DataFrame(cases.wet, cases.issued, cases.leads).reindex(inputs.index)
    outlooks = [each for each in champions.outlooks(inputs) if each.lead_hours in wet]
    return pd.concat(
        {each.lead_hours: (wet[each.lead_hours] - each.distribution.probability) ** 2 for each in outlooks}
    )


def _decide(champion: Version | None, challenger: Champions, purpose: str, cases: Cases, fields: Fields) -> Decision:
    if champion is None:
        return Decision(True, "it is the first")
    if champion.about["purpose"] != purpose:
        return Decision(True, f"the settings now ask for other forecasts than version {champion.number} makes")
    if cases.pipeline.survey.step_hours == 24 and daily_values_of(champion) != cases.pipeline.site.daily_values:
        return Decision(True, f"the daily predictors now count from other times than for version {champion.number}")
    held = Champions(champion.checked_folder() / "operational")
    start = max(pd.Timestamp(each.chosen["holdout_from"]) for each in (held, challenger))
    if (cases.issued >= start).sum() < FEWEST_CASES_TO_COMPARE:
        return challenge(champion, "", "", None, 0)
    try:
        theirs = _losses(held, cases, fields, start)
    except InputError:
        return Decision(True, f"the predictors no longer hold the fields that version {champion.number} needs")
    both = pd.concat([_losses(challenger, cases, fields, start), theirs], axis=1).dropna()
    block = f"{len(both):,} forecasts from {start:%Y-%m-%d}"
    return challenge(champion, "Brier score", block, tuple(both.mean()) if len(both) else None, 4)


def register(pipeline: SitePipeline) -> Result:
    cases, fields, folder = Cases(pipeline), features.read_fields(pipeline), pipeline.operational_folder
    challenger = Champions(folder)
    about = _about(pipeline, cases, fields, challenger)
    files = {
        CASES_FILE: pipeline.cases_path,
        SAMPLE_FILE: _sample(pipeline, fields, cases.test_from).save(folder / SAMPLE_FILE),
    }
    for name, models in (("operational", folder), ("evaluated", pipeline.models_folder)):
        files |= {f"{name}/{file.relative_to(models).as_posix()}": file for file in operational.stored_files(models)}
    holdout_from = pd.Timestamp(read_json(folder / CHAMPIONS_FILE)["holdout_from"])
    scores = {
        "test_brier_skill": read_json(pipeline.report_folder / "metrics.json")["champion_mean_brier_skill"],
        "holdout_brier": float(np.nanmean(_losses(challenger, cases, fields, holdout_from))),
    }
    decision = _decide(pipeline.registry.champion(), challenger, about["purpose"], cases, fields)
    return pipeline.register(files, about, decision, scores)
