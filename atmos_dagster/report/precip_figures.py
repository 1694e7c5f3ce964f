"""The figures of the precipitation report."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from atmos_dagster.precip.importance import Importance
from atmos_dagster.report.figures import COLOURS, draw_lines, embed, new_figure
from atmos_dagster.sources.fields import east_of

FEWEST_CASES_PER_BIN = 10
FIELDS_SHOWN = 20


def skill(scores: pd.DataFrame, seasons: pd.DataFrame) -> str:
    figure, (by_lead, by_season) = new_figure(2, height=3.8)
    champions = scores[scores["champion"]]
    leads = champions["lead_hours"]
    by_lead.errorbar(
        leads, (champions["brier_skill_low"] + champions["brier_skill_high"]) / 2,
        (champions["brier_skill_high"] - champions["brier_skill_low"]) / 2,
        fmt="none", ecolor="#d5dbe1", elinewidth=12, label="champion, 95%", zorder=1,
    )  # fmt: skip
    for name, rows in scores[scores["model"] != "climatology"].groupby("model", sort=False):
        by_lead.plot(rows["lead_hours"], rows["brier_skill"], marker="o", markersize=4, label=name)
    by_lead.set(title="By lead", xlabel="Lead, h", ylabel="Brier skill", xticks=leads)
    figure.legend(loc="outside lower left", ncols=4, fontsize=8, frameon=False)
    table = seasons.pivot(index="season", columns="lead_hours", values="brier_skill").loc[seasons["season"].unique()]
    width = 0.8 / len(leads)
    for at, lead in enumerate(table):
        shade = 1 - 0.75 * at / max(len(leads) - 1, 1)
        by_season.bar(
            np.arange(len(table)) + (at + 0.5) * width - 0.4,
            table[lead].astype(float),
            width,
            color=COLOURS[0],
            alpha=shade,
            label=f"{lead} h",
        )
    by_season.set(title="The champions by season", xticks=range(len(table)), xticklabels=table.index)
    by_season.margins(y=0.2)
    by_season.legend(ncols=4, fontsize=8, frameon=False, loc="upper center")
    for axes in (by_lead, by_season):
        axes.axhline(0, color="black", linewidth=0.8)
    return embed(figure)


def reliability_and_roc(champions: pd.DataFrame) -> str:
    figure, (reliability, roc) = new_figure(2, height=4)
    for lead, rows in champions.groupby("lead_hours"):
        bins = rows.groupby(np.minimum(rows["probability"] // 0.1, 9))
        means = bins[["probability", "observed_wet"]].mean()[bins.size() >= FEWEST_CASES_PER_BIN]
        reliability.plot(means["probability"], means["observed_wet"], marker="o", markersize=4, label=f"{lead} h")
        (curve,) = roc.plot(*roc_curve(rows["observed_wet"], rows["probability"])[:2], label=f"{lead} h")
        says_wet = rows.groupby("observed_wet")["says_wet"].mean()
        roc.plot(says_wet[False], says_wet[True], "o", color=curve.get_color())
    reliability.set(title="Reliability", xlabel="Forecast probability", ylabel="Share that was wet")
    roc.set(title="ROC", xlabel="Share of dry cases called wet", ylabel="Share of wet cases called wet")
    for axes in (reliability, roc):
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle="--")
        axes.legend(fontsize=8, frameon=False, loc="lower right")
    return embed(figure)


def learning(curves: dict[str, list[float]], search: list[dict[str, Any]]) -> str:
    figure, (by_epoch, by_structure) = new_figure(2, height=max(3.2, 0.9 + 0.19 * len(search)))
    draw_lines(by_epoch, range(1, len(curves["training_loss"]) + 1), dict(curves), "Loss", "Epoch")
    by_epoch.set_title("Learning curves")
    names = ["-".join(map(str, row["structure"])) for row in search]
    for key in ("training_loss", "validation_loss"):
        by_structure.plot([row[key] for row in search], names, "o", label=key.replace("_", " "))
    by_structure.set(title="Structure search", xlabel="Loss at the best epoch", ylabel="Nodes in each hidden layer")
    by_structure.invert_yaxis()
    return embed(figure)


def sweep(rows: list[dict[str, Any]]) -> str:
    figure, (losses, errors) = new_figure(2)
    nodes = [row["structure"][0] for row in rows]
    for axes, keys, label in (
        (losses, ("training_loss", "validation_loss"), "Loss"),
        (errors, ("error_wet", "error_dry", "error_all"), "Validation error rate"),
    ):
        draw_lines(axes, nodes, {key: [row[key] for row in rows] for key in keys}, label, "Hidden nodes")
    return embed(figure)


def what_matters(importance: Importance, latitude: float, longitude: float) -> tuple[str, str]:
    leads = list(dict.fromkeys(importance.by_place.columns[[0, -1]]))
    maps, panels = new_figure(len(leads), height=3.8, sharey=True)
    places = importance.by_place.reset_index()
    site_longitude = float(east_of(np.array(longitude), 0))
    eastings = site_longitude + east_of(places["longitude"].to_numpy(), site_longitude)  # unbroken across 180
    for axes, lead in zip(panels, leads, strict=True):
        shifts = 100 * places[lead]
        dots = axes.scatter(
            eastings,
            places["latitude"],
            25 + 190 * shifts / max(shifts.max(), 1e-9),
            shifts,
            cmap="YlGnBu",
            vmin=0,
            edgecolors="#999",
            linewidths=0.4,
        )
        axes.plot(site_longitude, latitude, "*", color=COLOURS[1], markersize=14, markeredgecolor="white")
        axes.set(title=f"Places, {lead} h", xlabel="Longitude, °E")
        axes.margins(0.07)
        maps.colorbar(dots, label="Shift, percentage points")
    panels[0].set_ylabel("Latitude, °N")
    fields = 100 * importance.by_field[leads].nlargest(FIELDS_SHOWN, leads[0])
    bars, panels = new_figure(len(leads), height=1 + 0.2 * len(fields), sharey=True)
    for axes, lead in zip(panels, leads, strict=True):
        axes.barh(fields.index[::-1], fields[lead][::-1])
        axes.set(title=f"Fields, {lead} h", xlabel="Shift, percentage points")
    return embed(maps), embed(bars)
