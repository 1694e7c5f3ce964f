"""The default recipes beside LightGBM on real data, with paired 95% intervals. ATMOS_REAL_DATA names its folder.

With `validation`, both sides see only the training data, and are scored on its last part.
"""

import subprocess
import sys
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from atmos_dagster.config import load_project
from atmos_dagster.learn.bootstrap import interval, resampled_totals
from atmos_dagster.precip.amounts import QUANTILES, is_wet, quantile_column
from atmos_dagster.precip.scores import BLOCK_DAYS, pinball_loss
from atmos_dagster.warehouse import connect
from benchmarks.inputs import DATA, new_project

IBERIA = {
    "predictors": DATA / "iberia/r1_iberia_1961-2010.nc", "day_ends": "24:00", "lead_hours": [30, 54],
    "threshold_mm": 1.0, "test_from": "2001-01-01", "forecast_from": "none",
}  # fmt: skip
FRANCE = {
    "predictors": DATA / "france/synop_2017-2023.nc", "threshold_mm": 0.2, "test_from": "2022-01-01",
    "forecast_from": "none",
}  # fmt: skip
SITES: dict[str, dict[str, Any]] = {
    "cordoba": IBERIA | {"latitude": 37.8442, "longitude": -4.8458, "truth": DATA / "iberia/cordoba.csv"},
    "salamanca": IBERIA | {"latitude": 40.9592, "longitude": -5.4981, "truth": DATA / "iberia/salamanca.csv"},
    "orly": FRANCE | {"latitude": 48.717, "longitude": 2.384, "truth": DATA / "france/orly.csv"},
    "bordeaux": FRANCE | {"latitude": 44.831, "longitude": -0.691, "truth": DATA / "france/bordeaux.csv"},
}
WITHIN_TRAINING = {
    "2001-01-01": {"years": [1961, 2000], "test_from": "1993-01-01"},
    "2022-01-01": {"years": [2017, 2020], "test_from": "2020-03-01"},
}
GOES: dict[str, Any] = {
    "matchups": DATA / "cloud/goes/goes_abi_clavrx_20190102_04.csv",
    "target": "cld_press_acha",
    "predictors": [
        "temp_11_0um_nom", "temp_12_0um_nom", "temp_11_0um_nom - temp_12_0um_nom", "temp_3_75um_nom",
        "temp_11_0um_nom_stddev_3x3", "solar_zenith_angle", "air_temperature", "surface_pressure",
        "total_precipitable_water",
    ],
    "group": "site",
}  # fmt: skip
HOLD_OUTS = (["gwn", "sgp", "tbl"], ["psu", "bon", "srrl"], ["fpk", "sxf", "dra"])
LIGHTGBM = {"learning_rate": 0.03, "feature_fraction": 0.3, "min_data_in_leaf": 30, "max_bin": 63, "verbose": -1}


def _run(name: str, tables: dict[str, dict[str, Any]]) -> dict[str, pd.DataFrame]:
    """The tables `features`, `columns` and `predictions` of each site, as `SITE_TABLE`."""
    if not (DATA / "iberia").is_dir():
        print(f"Skipped {name}: there is no real data in {DATA}. Set ATMOS_REAL_DATA.")
        sys.exit()
    folder = new_project(name, tables)
    subprocess.run([sys.executable, "-m", "atmos_dagster", "run"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with connect(load_project(folder)) as connection:
        views = [view for (view,) in connection.sql("SHOW TABLES").fetchall()]
        wanted = (view for view in views if view.endswith(("_features", "_columns", "_predictions")))
        return {view: connection.view(view).df() for view in wanted}


def _tuned_lightgbm(X: np.ndarray, y: np.ndarray, tunes: np.ndarray, **settings: Any) -> lightgbm.Booster:
    """Leaves and rounds are chosen on the rows `tunes`, and the model is then refitted on all."""
    trials = []
    for leaves in (7, 31):
        given = LIGHTGBM | settings | {"num_leaves": leaves}
        stop, tuning = lightgbm.early_stopping(60, verbose=False), lightgbm.Dataset(X[tunes], y[tunes])
        fit = lightgbm.train(given, lightgbm.Dataset(X[~tunes], y[~tunes]), 1500, [tuning], callbacks=[stop])
        trials.append((*fit.best_score["valid_0"].values(), fit.best_iteration, leaves))
    _, rounds, leaves = min(trials)
    return lightgbm.train(LIGHTGBM | settings | {"num_leaves": leaves}, lightgbm.Dataset(X, y), rounds)


def _losses(tables: dict[str, pd.DataFrame], name: str, site: dict[str, Any], lead: int) -> pd.DataFrame:
    """For each test case: Brier and pinball losses of the champion, of LightGBM and of climatology."""
    tested = tables[f"{name}_predictions"].query("lead_hours == @lead").set_index("issued")
    ours, features = tested[tested["champion"]], tables[f"{name}_features"].set_index("issued").sort_index()
    season = 2 * np.pi * features.index.day_of_year / 365.25
    X = features[tables[f"{name}_columns"]["column"]].copy()
    X = X.assign(sin=np.sin(season), cos=np.cos(season), hour=features.index.hour)
    known_mm = features[f"observed_mm_{lead}h"][features[f"window_end_{lead}h"] < site["test_from"]].dropna()
    training, test = X.loc[known_mm.index].to_numpy(np.float32), X.loc[ours.index].to_numpy(np.float32)
    tunes, amount_mm = np.arange(len(training)) >= 0.8 * len(training), known_mm.to_numpy()
    classifier = _tuned_lightgbm(training, is_wet(amount_mm, site["threshold_mm"]), tunes, objective="binary")
    chances = {
        "ours": ours["probability"],
        "usual": tested.query("model == 'climatology'")["probability"],
        "peer": classifier.predict(test),
    }
    # Quantiles survive a square root, on which the trees do better than on millimetres.
    roots = [
        _tuned_lightgbm(training, np.sqrt(amount_mm), tunes, objective="quantile", alpha=level, learning_rate=0.05)
        for level in QUANTILES
    ]
    ranges_mm = {
        "ours": ours[list(map(quantile_column, QUANTILES))].to_numpy(),
        "peer": np.sort(np.column_stack([each.predict(test).clip(0) ** 2 for each in roots])),
    }
    losses = {f"brier_{side}": (each - ours["observed_wet"]) ** 2 for side, each in chances.items()}
    for side, each in ranges_mm.items():
        losses[f"pinball_{side}"] = pinball_loss(each, ours[["observed_mm"]].to_numpy(), np.array(QUANTILES)).mean(1)
    return pd.DataFrame(losses).assign(champion=ours["model"])


def _rain_row(label: str, losses: list[pd.DataFrame]) -> None:
    """The mean over site-leads, with whole fortnights resampled together across all of them."""
    joined = pd.concat([each.drop(columns="champion") for each in losses], axis=1, keys=range(len(losses)), sort=True)
    blocks = ((joined.index - joined.index[0]).days // BLOCK_DAYS).to_numpy()
    totals = resampled_totals([joined[column].fillna(0).to_numpy() for column in joined], blocks)
    totals = pd.DataFrame([joined.sum().to_numpy(), *totals.T], columns=joined.columns.swaplevel())
    ours, peer = ((1 - totals[f"brier_{side}"] / totals["brier_usual"]).mean(axis=1) for side in ("ours", "peer"))
    fall = (1 - totals["pinball_ours"] / totals["pinball_peer"]).mean(axis=1)
    lead, fall_range = interval((ours - peer)[1:]), interval(fall[1:])
    print(
        f"| {label} | {ours[0]:.4f} | {peer[0]:.4f} | {lead[0]:+.3f} to {lead[1]:+.3f} | "
        f"{fall[0]:.1%} ({fall_range[0]:.1%} to {fall_range[1]:.1%}) |",
        flush=True,
    )


def _sites(names: list[str], validation: bool) -> dict[str, dict[str, Any]]:
    return {name: SITES[name] | (WITHIN_TRAINING[SITES[name]["test_from"]] if validation else {}) for name in names}


def rain(quick: bool, validation: bool) -> None:
    sites, every = _sites(["salamanca", "orly"] if quick else list(SITES), validation), []
    tables = _run("rain", {f"precip.{name}": site for name, site in sites.items()})
    print("| Site and lead | Brier skill | LightGBM | Difference | Pinball loss lower by |")
    for name, site in sites.items():
        for lead in sorted(set(tables[f"{name}_predictions"]["lead_hours"]))[: 1 if quick else None]:
            every.append(_losses(tables, name, site, lead))
            _rain_row(f"{name} {lead} h, {every[-1]['champion'].iloc[0]}", every[-1:])
    _rain_row("mean", every)


def guided(quick: bool, validation: bool) -> None:
    sites = _sites(["salamanca"] if quick else ["cordoba", "salamanca"], validation)
    guiding = {"method": "guided", "lead_hours": [30]}
    tables = _run("guided", {f"precip.{name}": site | guiding for name, site in sites.items()})
    for name in sites:
        rows = tables[f"{name}_predictions"].assign(loss=lambda each: (each["probability"] - each["observed_wet"]) ** 2)
        skill = 1 - rows.query("champion")["loss"].sum() / rows.query("model == 'climatology'")["loss"].sum()
        print(f"| {name} 30 h, guided by analyses, so an upper bound | {skill:.3f} |", flush=True)


def cloud_tops(quick: bool, validation: bool) -> None:
    """Every site is a test site once, so `validation` changes nothing."""
    hold_outs = {"_".join(sites): sites for sites in HOLD_OUTS[: 1 if quick else None]}
    tables = _run("cloud-tops", {f"cloud.{name}": GOES | {"test_groups": sites} for name, sites in hold_outs.items()})
    results = {}
    for name in hold_outs:
        rows = tables[f"{name}_features"].query("cloudy").set_index("row")
        X, test = rows.filter(regex="^x_").to_numpy(), rows["is_test"].to_numpy()
        tunes = rows["group"][~test].isin(sorted(set(rows["group"][~test]))[::3]).to_numpy()
        settings = {"objective": "l1", "feature_fraction": 0.7, "max_bin": 255}
        peer = _tuned_lightgbm(X[~test], rows["observed_hpa"].to_numpy()[~test], tunes, **settings)
        ours = tables[f"{name}_predictions"].query("champion").set_index("row").loc[rows.index[test]]
        results[f"{name}, {ours['model'].iloc[0]}"] = ours.assign(peer_hpa=peer.predict(X[test]))
    print("| Held-out sites | Rows | MAE, hPa | LightGBM | Difference, resampling sites | In the 90% interval |")
    for name, rows in (results | {"pooled": pd.concat(results.values())}).items():
        ours, peer = ((rows[each] - rows["observed_hpa"]).abs().to_numpy() for each in ("pressure_hpa", "peer_hpa"))
        low, high = interval(np.divide(*resampled_totals([ours - peer, np.ones(len(rows))], rows["group"].to_numpy())))
        covered = rows["observed_hpa"].between(rows["p05_hpa"], rows["p95_hpa"]).mean()
        print(
            f"| {name} | {len(rows):,} | {ours.mean():.1f} | {peer.mean():.1f} | "
            f"{low:+.1f} to {high:+.1f} | {covered:.1%} |"
        )
