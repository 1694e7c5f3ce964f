"""The figures of the cloud top report."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

from atmos_dagster.report.figures import draw_lines, embed, new_figure

PREDICTORS_SHOWN = 20
FEWEST_ROWS_PER_BIN = 10
BREAKDOWNS = {
    "optical_depth": (
        "Optical depth",
        [0, 0.2, 0.5, 1, 2, 4, np.inf],
        ["< 0.2", "0.2–0.5", "0.5–1", "1–2", "2–4", "> 4"],
    ),
    "latitude": ("Latitude", [-90, -60, -30, 0, 30, 60, 90], ["75° S", "45° S", "15° S", "15° N", "45° N", "75° N"]),
    "sunz": ("Light", [0, 80, 95, 180], ["day", "twilight", "night"]),
}


def density(champion: pd.DataFrame, baseline: pd.DataFrame) -> str:
    shown = [(champion, "pressure_hpa", "observed_hpa", "hPa", (1050, 50))]
    if champion["height_m"].notna().any():
        shown.append((champion, "height_m", "observed_m", "m", (0, 18_000)))
    if len(baseline):
        shown.append((baseline, "pressure_hpa", "observed_hpa", "hPa", (1050, 50)))
    figure, panels = new_figure(len(shown), height=3.6, width=3.9 * len(shown) + 0.6)
    for axes, (table, retrieved, observed, unit, limits) in zip(panels, shown, strict=True):
        known, edges = table[[observed, retrieved]].dropna(), np.linspace(min(limits), max(limits), 51)
        image = axes.hist2d(known[observed], known[retrieved], edges, norm=LogNorm(vmin=1), cmap="YlGnBu")[3]
        axes.plot(limits, limits, color="grey", linewidth=0.8, linestyle="--")
        axes.set(
            title=table["model"].iloc[0],
            xlabel=f"Observed, {unit}",
            ylabel=f"Retrieved, {unit}",
            xlim=limits,
            ylim=limits,
        )
        figure.colorbar(image)
    return embed(figure)


def breakdowns(predictions: pd.DataFrame) -> str | None:
    """Error by each of the conditions that the matchups state."""
    known = [name for name in BREAKDOWNS if predictions[name].notna().any()]
    if not known:
        return None
    figure, panels = new_figure(len(known), width=3.9 * len(known) + 0.6)
    for axes, name in zip(panels, known, strict=True):
        label, edges, names = BREAKDOWNS[name]
        for model, rows in predictions.groupby("model", sort=False):
            bins = (
                (rows["pressure_hpa"] - rows["observed_hpa"])
                .abs()
                .groupby(pd.cut(rows[name], edges, labels=names, include_lowest=True), observed=False)
            )
            axes.plot(
                bins.mean().where(bins.size() >= FEWEST_ROWS_PER_BIN).to_numpy(), marker="o", markersize=4, label=model
            )
        axes.set(xlabel=label, xticks=range(len(names)), xticklabels=names, ylim=(0, None))
        axes.tick_params(axis="x", labelsize=8)
    panels[0].set_ylabel("MAE, hPa")
    panels[0].legend(fontsize=8, frameon=False)
    return embed(figure)


def elimination(found: dict[str, Any]) -> str:
    importance = pd.Series(found["importance"]).nlargest(PREDICTORS_SHOWN)[::-1]
    figure, (curve, bars) = new_figure(2, height=max(3, 0.9 + 0.19 * len(importance)))
    draw_lines(curve, found["sizes"], {"rmse": found["rmse_hpa"]}, "Validation RMSE, hPa", "Predictors kept")
    bars.barh(importance.index, importance)
    bars.set_xlabel("Rise in squared error, hPa²")
    bars.tick_params(axis="y", labelsize=8)
    return embed(figure)
