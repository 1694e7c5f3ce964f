"""How a gauge was read, in a few lines that let its owner spot a misreading."""

import pandas as pd

from atmos_dagster.sources.gauge import Gauge, records
from atmos_dagster.sources.gauge.readings import DAY, span_text

WETTEST_DAYS = 5


def _steps_text(lengths: pd.Series) -> str:
    shares = lengths.groupby(lengths).sum().sort_values(ascending=False) / lengths.sum()
    usual = shares[(shares >= 0.01) | (shares == shares.max())].head(3)
    if len(usual) == 1:
        return span_text(usual.index[0])
    return ", ".join(f"{span_text(length)} ({share:.0%} of the time)" for length, share in usual.items())


def _years(known: pd.DataFrame, lengths: pd.Series) -> list[str]:
    years = (known["start"] + lengths / 2).dt.year
    totals_mm, covered = known["amount_mm"].groupby(years).sum(), lengths.groupby(years).sum()
    lines = ["Year   Total, mm   Coverage"]
    for year in range(years.min(), years.max() + 1):
        share = covered.get(year, 0 * DAY) / (pd.Timestamp(year, 12, 31).day_of_year * DAY)
        lines.append(f"{year}  {totals_mm.get(year, 0):10,.1f}  {min(share, 1):9.0%}")
    return lines


def _wettest(known: pd.DataFrame, lengths: pd.Series) -> list[str]:
    """Finer records are summed by the day in UTC."""
    ends = known["end"].where(lengths > DAY / 2, known["end"].dt.ceil("D"))
    wettest = known["amount_mm"].groupby(ends).sum().nlargest(WETTEST_DAYS)
    return [
        "Wettest days, by their end in UTC",
        *(f"{end:%Y-%m-%d %H:%M}  {mm:7,.1f} mm" for end, mm in wettest.items() if mm > 0),
    ]


def summary(gauge: Gauge, name: str) -> str:
    known, facts = gauge.records.dropna(), {topic: "; ".join(each) for topic, each in gauge.account.facts.items()}
    lengths = known["end"] - known["start"]
    facts["Step"] = _steps_text(lengths)
    facts["Record"] = (
        f"{known['start'].min():%Y-%m-%d %H:%M} to {known['end'].max():%Y-%m-%d %H:%M} UTC: "
        f"{len(known):,} known values, {known['amount_mm'].sum():,.1f} mm"
    )
    changes = [f"{count:9,}  {what}" for what, count in gauge.account.changes.items()]
    if impossible := records.is_impossible(known).sum():
        changes.append(f"{impossible:9,}  impossible, which stops training")
    sections = [
        [name + " (SIMULATED data)" * gauge.simulated, *(f"{topic:<9} {fact}" for topic, fact in facts.items())],
        ["Dropped or changed", *changes] if changes else ["Nothing was dropped or changed."],
        _years(known, lengths),
        _wettest(known, lengths),
    ]
    return "\n\n".join("\n  ".join(lines) for lines in sections)
