"""Checks on a retrieval's files and feature table."""

import re

from atmos_dagster.cloud.features import PREFIX
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.rows import Rows
from atmos_dagster.pipeline import Result
from atmos_dagster.tables import read_notes

FEWEST_TRAINING_ROWS, FEWEST_TEST_ROWS = 200, 20


def readable_files(pipeline: CloudPipeline) -> Result:
    stamps = [pipeline.stamp("matchups", part) for part in pipeline.parts]
    errors = [each.metadata["unreadable"] for each in stamps if each and "unreadable" in each.metadata]
    if not (errors := [*errors, *pipeline.unreadable_swaths]):
        return Result("Every file can be read.")
    listed = " ".join(errors[:5]) + " And so on." * (len(errors) > 5)
    return Result(f"Files left out: {len(errors)}. {listed}", metadata={"left_out": len(errors)}, passed=False)


def usable_truth(pipeline: CloudPipeline) -> Result:
    rows = Rows(pipeline)
    for row in rows.table[~rows.table["observed_hpa"].between(10, 1100)].head(1).itertuples():
        return Result(
            f"{pipeline.sources[row.part]}, data row {row.row_in_file + 1}: a cloud top at {row.observed_hpa:g} hPa is "
            "impossible. Give the target in hPa, with zero or an empty cell for no cloud.",
            passed=False,
        )
    training, groups = (~rows.is_test).sum(), len(set(rows.groups[~rows.is_test]))
    if training < FEWEST_TRAINING_ROWS or groups < 3 or rows.is_test.sum() < FEWEST_TEST_ROWS:
        return Result(
            f"{pipeline.where}: too few complete cloudy rows: {training} in {groups} groups to train on and "
            f"{rows.is_test.sum()} to test, where {FEWEST_TRAINING_ROWS} in 3 groups and {FEWEST_TEST_ROWS} "
            "are needed. "
            "Add matchups, or change `group` or `test_groups`.",
            passed=False,
        )
    return Result("The truth is possible, and there is enough of it.")


def independent_predictors(pipeline: CloudPipeline) -> Result:
    notes = read_notes(pipeline.features_path)
    names = [name.removeprefix(PREFIX) for name in notes["predictors"] if notes["expressions"]]
    if suspects := [name for name in names if re.match("cld|cloud", name)]:
        return Result(
            f"{', '.join(suspects)} may come from the retrieval that gave the target. If so, the scores are flattered.",
            passed=False,
        )
    return Result("No predictor looks like the output of another cloud retrieval.")
