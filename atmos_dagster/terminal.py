"""What the commands print: progress, scores and status."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from atmos_dagster.errors import InputError
from atmos_dagster.files import read_json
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
            out.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else None)


@contextmanager
def progress() -> Iterator[None]:
    logger = logging.getLogger("atmos_dagster")
    with out.status("starting") as spinner:
        handler = _Progress(spinner)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            logger.removeHandler(handler)


def print_scores(pipeline: SitePipeline) -> None:
    metrics = read_json(pipeline.report_folder / "metrics.json")
    label = " (SIMULATED data: no claim of skill)" if metrics["simulated"] else ""
    out.print(
        f"\n{pipeline.name}: tested {metrics['test']['first'][:10]} to {metrics['test']['last'][:10]}{label}",
        style="bold",
    )
    table = Table(
        "Lead",
        "Champion",
        "Brier skill",
        "95% interval",
        "AUC",
        "Threat",
        "Cut-off",
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for row in metrics["scores"]:
        if row["champion"]:
            table.add_row(
                f"{row['lead_hours']} h", row["model"], f"{row['brier_skill']:.3f}",
                f"{row['brier_skill_low']:.3f} to {row['brier_skill_high']:.3f}",
                f"{row['auc']:.3f}", f"{row['threat_score']:.3f}", f"{row['cutoff']:.2f}",
            )  # fmt: skip
    out.print(table)
    out.print(f"Report: {pipeline.report_folder / 'index.html'}")


def print_status(pipeline: SitePipeline) -> bool:
    """Return whether the site is free of failures."""
    if pipeline.site.station and pipeline.gauge_path and not pipeline.gauge_path.exists():
        out.print(f"{pipeline.name}: its station is not downloaded yet; run `atmos run`", style="bold")
        return True
    try:
        stale, (errors, warnings) = pipeline.stale(), pipeline.problems()
    except InputError as error:
        out.print(f"{pipeline.name}: needs attention\n  {error}", style="red")
        return False
    assets = [name for name in stale if not pipeline.steps[name].checks]
    state = "needs attention" if errors else "out of date; run `atmos run`" if stale else "up to date"
    out.print(f"{pipeline.name}: {state}", style="bold")
    for name in ("fields", "truth"):
        stamps = [stamp for year in pipeline.years if (stamp := pipeline.stamp(name, year)) and stamp.metadata["rows"]]
        if stamps:
            first, last = stamps[0].metadata["first"], stamps[-1].metadata["last"]
            out.print(
                f"  {name}: {first} to {last} UTC, {(datetime.now() - datetime.fromisoformat(last)).days:,} days old"
            )
    if assets:
        out.print(f"  to do: {', '.join(assets)}")
    for messages, style in ((warnings, "yellow"), (errors, "red")):
        for message in messages:
            out.print(f"  {message}", style=style)
    if not stale:
        print_scores(pipeline)
    return not errors
