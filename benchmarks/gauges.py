"""Reading a large gauge file beside a pandas script, and how soon a change of unit is found in real gauges."""

import sys

import duckdb
import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.precip import unit_change
from atmos_dagster.sources.gauge import read_gauge
from benchmarks import inputs
from benchmarks.commands import ATMOS, run_measured

MINUTES = 12_100_000  # 254 MB
YEARLY_TOTALS = (
    "import pandas as pd; table = pd.read_csv('gauge.csv', parse_dates=['time_utc'], index_col='time_utc');"
    "print(table.resample('YE').sum(), table.resample('D').sum().nlargest(5, 'rain_mm'))"
)
REAL_GAUGES = (
    "iberia/cordoba.csv", "iberia/salamanca.csv", "france/orly.csv", "france/bordeaux.csv", "hanover/USC00273850.dly",
)  # fmt: skip


def gauge_file(share: float) -> None:
    (folder := inputs.FOLDER / "gauge-file").mkdir(parents=True, exist_ok=True)
    duckdb.sql(
        "SELECT strftime(TIMESTAMP '2000-01-01' + INTERVAL (i) MINUTE, '%Y-%m-%d %H:%M') AS time_utc,"
        f" if(random() < 0.03, round(random(), 1), 0) AS rain_mm FROM range({round(share * MINUTES)}) AS minutes(i)"
    ).write_csv(str(folder / "gauge.csv"))
    (ours, ours_gb), (peer, peer_gb) = (
        run_measured(command, folder)
        for command in ((*ATMOS, "gauge", "gauge.csv"), (sys.executable, "-c", YEARLY_TOTALS))
    )
    size = f"{(folder / 'gauge.csv').stat().st_size / 1e6:.0f} MB (simulated)"
    print(f"| {size} | {ours:.1f} s, {ours_gb:.1f} GB | pandas {peer:.1f} s, {peer_gb:.1f} GB | {peer / ours:.2f}x |")


def unit_changes() -> None:
    """Each record is cut off every 45 days, and its last amounts are multiplied or divided by ten."""
    for name in REAL_GAUGES:
        records, found = read_gauge(inputs.DATA / name, GaugeSettings(day_ends="24:00", timezone="UTC")).records, []
        wet = records[records["amount_mm"] > 0]
        for end in pd.date_range(wet["end"].min() + pd.Timedelta(days=800), wet["end"].max(), freq="45D"):
            part = wet[wet["end"].between(end - pd.DateOffset(years=23), end)]
            days_ago = (end - part["end"]).dt.days
            if days_ago.min() < 30:
                changes = ((0, 1), (30, 10), (30, 0.1), (90, 10), (90, 0.1))
                amounts = (part["amount_mm"] * np.where(days_ago < days, factor, 1) for days, factor in changes)
                found.append([unit_change.find(part.assign(amount_mm=each)) is not None for each in amounts])
        shares = np.mean(found, axis=0)
        print(f"| {name} | {len(found)} | {shares[0]:.1%} | {shares[1:3].mean():.0%} | {shares[3:].mean():.0%} |")
