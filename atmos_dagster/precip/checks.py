"""Checks on a site's data. Each message says where the fault is and how to mend it."""

import pandas as pd

from atmos_dagster.pipeline import Result
from atmos_dagster.precip.ingest import read_truth
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.precip.timing import HOUR
from atmos_dagster.sources.gauge.records import impossible_amounts, is_impossible
from atmos_dagster.tables import read_notes, read_table

FEWEST_TRAINING_CASES = 30
FEWEST_CASES_PER_FOLD = 10
FEWEST_TEST_CASES = 3
MOST_MISSED_WET_DAYS, MOST_DAYS_OF_ONE_AMOUNT = 35, 10
FEWEST_RECORDS_IN_A_LOG = 20


def _gaps(what: str, starts: pd.Series, ends: pd.Series) -> Result:
    lengths = (starts - ends.shift()).loc[lambda each: each > 0 * HOUR]
    if lengths.empty:
        return Result(f"No gaps in the {what}.", metadata={"gaps": 0})
    longest, share = lengths.idxmax(), lengths.sum() / (ends.max() - starts.min())
    hours = lengths[longest] / HOUR
    length = f"{hours:g} h" if hours < 48 else f"{hours / 24:,.0f} days"
    return Result(
        f"Gaps in the {what}: {len(lengths):,}, {share:.1%} of the record; the longest is "
        f"{length}, until {starts[longest]:%Y-%m-%d}. They are left out.",
        metadata={"gaps": len(lengths), "share_missing": share},
        passed=False,
    )


def truth_gaps(pipeline: SitePipeline) -> Result:
    known = read_truth(pipeline).dropna()
    return _gaps("truth", known["start"], known["end"])


def fields_gaps(pipeline: SitePipeline) -> Result:
    years = [read_table(pipeline.part_path("digests", year)) for year in pipeline.years]
    times = pd.concat(years, ignore_index=True)["issued"]
    return _gaps("analyses", times, times + pipeline.survey.step_hours * HOUR)


def truth_possible(pipeline: SitePipeline) -> Result:
    records = read_truth(pipeline)
    if fault := impossible_amounts(records, pipeline.truth_name):
        return Result(fault, metadata={"impossible": int(is_impossible(records).sum())}, passed=False)
    return Result("Every amount is possible.")


def truth_steady(pipeline: SitePipeline) -> Result:
    from atmos_dagster.precip import unit_change  # imports SciPy

    if change := unit_change.find(read_truth(pipeline)):
        return Result(change.message(pipeline.truth_name), passed=False)
    return Result("No change of unit shows in the record.")


def truth_moving(pipeline: SitePipeline) -> Result:
    """Look for a run of one value: days of the same rain, or a drought that the other years make all but impossible."""
    known = read_truth(pipeline).dropna().reset_index(drop=True)
    amount_mm, days = known["amount_mm"], (known["end"] - known["start"]) / (24 * HOUR)
    day, run = known["end"].dt.normalize(), (amount_mm != amount_mm.shift()).cumsum()
    wet_days = (amount_mm > 0).groupby(day).any()
    monthly = wet_days.groupby([wet_days.index.month, wet_days.index.year]).mean()
    usual = monthly[monthly > 0].groupby(level=0).median()  # a month with no rain may be the fault itself
    runs = pd.DataFrame({"days": days, "due": days * day.dt.month.map(usual)}).groupby(run).sum()
    is_dry = amount_mm.groupby(run).first() == 0
    is_stuck = (runs["due"] >= MOST_MISSED_WET_DAYS).where(is_dry, runs["days"] >= MOST_DAYS_OF_ONE_AMOUNT)
    if not is_stuck.any():
        return Result("The gauge never sticks.")
    stuck = known[run == is_stuck.idxmax()]
    return Result(
        f"{pipeline.truth_name}: every amount from {stuck['end'].iloc[0]:%Y-%m-%d} to "
        f"{stuck['end'].iloc[-1]:%Y-%m-%d} is {stuck['amount_mm'].iloc[0]:g} mm, as if the gauge were stuck "
        f'({is_stuck.sum()} such in all). Empty those values or, if they are true, set warn_only = "truth_moving".',
        passed=False,
    )


def truth_dry_days(pipeline: SitePipeline) -> Result:
    """Missing is never taken for dry, so a log of rainy days would teach that it always rains."""
    known = read_truth(pipeline).dropna()
    for year, own in known.groupby(known["start"].dt.year):
        covered = (own["end"] - own["start"]).sum() / (own["end"].max() - own["start"].min())
        if len(own) >= FEWEST_RECORDS_IN_A_LOG and covered < 0.8 and (own["amount_mm"] == 0).mean() < 0.05:
            return Result(
                f"{pipeline.truth_name}: {year} has amounts for only {covered:.0%} of its time, and hardly a zero, "
                "as if only the rain were logged. Add the dry periods as zeros, or leave such years out with `years`.",
                passed=False,
            )
    return Result("Dry periods are recorded as well as wet ones.")


def fields_possible(pipeline: SitePipeline) -> Result:
    for year in pipeline.years:
        if found := read_notes(pipeline.part_path("digests", year))["impossible"]:
            return Result(
                f"{', '.join(pipeline.site.predictors)}: {found}, which is impossible. Correct the variable's units "
                "or _FillValue attribute in the file, or leave it out with `variables`.",
                passed=False,
            )
    return Result("Every recognised field is within its physical range.")


def enough_cases(pipeline: SitePipeline) -> Result:
    from atmos_dagster.precip.cases import Cases  # imports scikit-learn, which the other checks can do without

    cases, threshold_mm = Cases(pipeline), pipeline.site.threshold_mm
    remedies = {
        "wet": "Lower `threshold_mm`, check `unit`, or give a longer record or another `test_from`.",
        "dry": "Unknown is never dry, so a file of wet days alone needs its zeros; or raise `threshold_mm`.",
    }
    for label, kind in ((1, "wet"), (0, "dry")):
        training, test = cases.wet[cases.is_training] == label, cases.wet[cases.is_test] == label
        for period, counts, fewest in (
            ("the training period", training.sum(axis=0), FEWEST_TRAINING_CASES),
            (
                "the training rows of one fold",
                (cases.folds.train.astype(int) @ training).min(axis=0),
                FEWEST_CASES_PER_FOLD,
            ),
            ("the test period", test.sum(axis=0), FEWEST_TEST_CASES),
        ):
            if counts.min() < fewest:
                return Result(
                    f"{pipeline.where}: too few {kind} cases at a threshold of {threshold_mm:g} mm: {counts.min()} in "
                    f"{period} at {cases.leads[counts.argmin()]} h, where {fewest} are needed. {remedies[kind]}",
                    passed=False,
                )
    return Result(
        "There are enough wet and dry cases.",
        metadata={"fewest_wet_in_training": int((cases.wet[cases.is_training] == 1).sum(axis=0).min())},
    )
