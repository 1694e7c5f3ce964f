"""What the commands print: progress, scores and status."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from atmos_dagster import clock
from atmos_dagster.errors import InputError
from atmos_dagster.files import read_json
from atmos_dagster.forecast.logbook import Logbook
from atmos_dagster.pipeline import Pipeline
from atmos_dagster.precip.site import SitePipeline

# Without markup, brackets in users' file names stay text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _Progress(logging.Handler):
    """The step under way is shown beside the spinner; other records are printed."""

    def __init__(self, spinner: Status) -> None:
        super().__init__()
        self.spinner = spinner

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "under_way", False):
            self.spinner.update(Text(record.getMessage()))
        else:
            self.spinner.console.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else None)


@contextmanager
def progress(console: Console = out) -> Iterator[None]:
    logger = logging.getLogger("atmos_dagster")
    with console.status("starting") as spinner:
        handler = _Progress(spinner)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            logger.removeHandler(handler)


def print_table(rows: list[dict[str, str]]) -> None:
    table = Table(*rows[0], box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*row.values())
    out.print(table)


def _precip_scores(metrics: dict[str, Any]) -> tuple[str, list[dict[str, str]]]:
    rows = [
        {
            "Lead": f"{row['lead_hours']} h",
            "Champion": row["model"],
            "Brier skill": f"{row['brier_skill']:.3f}",
            "95% interval": f"{row['brier_skill_low']:.3f} to {row['brier_skill_high']:.3f}",
            "AUC": f"{row['auc']:.3f}",
            "Threat": f"{row['threat_score']:.3f}",
            "Cut-off": f"{row['cutoff']:.2f}",
        }
        for row in metrics["scores"]
        if row["champion"]
    ]
    bound = " on analysed fields, so an upper bound" * (metrics["method"] == "guided")
    return f"tested {metrics['test']['first'][:10]} to {metrics['test']['last'][:10]}{bound}", rows


def _cloud_scores(metrics: dict[str, Any]) -> tuple[str, list[dict[str, str]]]:
    rows = [
        {
            "Model": row["model"] + " (champion)" * row["champion"],
            "MAE, hPa": f"{row['mae_hpa']:.1f}",
            "RMSE, hPa": f"{row['rmse_hpa']:.1f}",
            "MAE, m": "–" if row["mae_m"] is None else f"{row['mae_m']:.0f}",
            "In 90% interval": "–" if row["coverage"] is None else f"{row['coverage']:.0%}",
        }
        for row in metrics["scores"]
        if row["subset"] == "all"
    ]
    optimistic = "" if metrics["data"]["split"] == "group" else ", not split by group, so optimistic"
    return f"tested on {metrics['data']['rows_test']:,} cloudy rows{optimistic}", rows


def print_scores(pipeline: Pipeline) -> None:
    metrics = read_json(pipeline.report_folder / "metrics.json")
    heading, rows = {"precip": _precip_scores, "cloud": _cloud_scores}[pipeline.product](metrics)
    out.print(
        f"\n{pipeline.name}: {heading}{' (SIMULATED data: no claim of skill)' * metrics['simulated']}", style="bold"
    )
    print_table(rows)
    out.print(f"Report: {pipeline.report_folder / 'index.html'}")


def print_versions(pipeline: Pipeline) -> None:
    versions, champion = pipeline.registry.versions(), pipeline.registry.champion()
    out.print(f"{pipeline.name}: {'' if versions else 'no versions'}", style="bold")
    for each in versions:
        scores = ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in each.scores.items())
        out.print(f"  {each}{' (CHAMPION)' * (each == champion)}", style="bold" if each == champion else None)
        out.print(
            f"    {each.created} UTC, data {each.data_fingerprint}, {scores}{' (simulated)' * each.about['simulated']}"
        )


def _print_operations(pipeline: Pipeline) -> None:
    if champion := pipeline.registry.champion():
        out.print(f"  champion: version {champion.number}; last training: {pipeline.registry.versions()[-1]}")
    if (
        isinstance(pipeline, SitePipeline)
        and (logbook := Logbook(pipeline)).champion
        and (times := logbook.issue_times())
    ):
        verified = sum(row["windows"] for row in logbook.scoreboard()["rows"])
        out.print(f"  forecasts: {len(times):,}, the newest from {times[-1]} UTC; {verified:,} windows verified")


def _print_data(pipeline: Pipeline) -> None:
    for name in (name for name, step in pipeline.steps.items() if step.partitioned):
        found = [stamp.metadata for part in pipeline.parts if (stamp := pipeline.stamp(name, part))]
        line = (
            f"  {name}: {sum(each['rows'] for each in found):,} rows in {len(found)} of {len(pipeline.parts)} "
            f"{pipeline.part_noun}"
        )
        if last := max((each["last"] for each in found if "last" in each), default=None):
            line += f", until {last} UTC, {(clock.now() - datetime.fromisoformat(last)).days:,} days ago"
        out.print(line)


def print_status(pipeline: Pipeline) -> bool:
    """Return whether nothing needs attention."""
    if pipeline.awaits_download:
        out.print(f"{pipeline.name}: its input is not downloaded yet; run `atmos run`", style="bold")
        return True
    errors, warnings = Logbook(pipeline).problems() if isinstance(pipeline, SitePipeline) else ([], [])
    try:
        stale, of_training = pipeline.stale(), pipeline.problems()
    except InputError as error:
        out.print("\n  ".join([f"{pipeline.name}: needs attention", str(error), *errors]), style="red")
        return False
    errors, warnings = [*of_training[0], *errors], [*of_training[1], *warnings]
    assets = [name for name in stale if not pipeline.steps[name].checks]
    state = "needs attention" if errors else "out of date; run `atmos run`" if stale else "up to date"
    out.print(f"{pipeline.name}: {state}", style="bold")
    _print_data(pipeline)
    _print_operations(pipeline)
    if assets:
        out.print(f"  to do: {', '.join(assets)}")
    for messages, style in ((warnings, "yellow"), (errors, "red")):
        for message in messages:
            out.print(f"  {message}", style=style)
    if not stale:
        print_scores(pipeline)
    return not errors
