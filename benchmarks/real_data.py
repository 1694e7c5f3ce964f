"""Run the default recipes on real data and print the champions' test scores as Markdown tables.

Usage: python benchmarks/real_data.py [precip] [cloud]. ATMOS_REAL_DATA names the data folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean

DATA = Path(os.environ.get("ATMOS_REAL_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
IBERIA = {
    "predictors": str(DATA / "iberia/r1_iberia_1961-2010.nc"),
    "day_ends": "24:00",
    "lead_hours": [30, 54],
    "threshold_mm": 1.0,
    "test_from": "2001-01-01",
}
FRANCE = {"predictors": str(DATA / "france/synop_2017-2023.nc"), "threshold_mm": 0.2, "test_from": "2022-01-01"}
SITES = {
    "cordoba": IBERIA | {"latitude": 37.8442, "longitude": -4.8458, "truth": str(DATA / "iberia/cordoba.csv")},
    "salamanca": IBERIA | {"latitude": 40.9592, "longitude": -5.4981, "truth": str(DATA / "iberia/salamanca.csv")},
    "orly": FRANCE | {"latitude": 48.717, "longitude": 2.384, "truth": str(DATA / "france/orly.csv")},
    "bordeaux": FRANCE | {"latitude": 44.831, "longitude": -0.691, "truth": str(DATA / "france/bordeaux.csv")},
}
GOES = {
    "matchups": str(DATA / "cloud/goes/goes_abi_clavrx_20190102_04.csv"),
    "target": "cld_press_acha",
    "predictors": [
        "temp_11_0um_nom", "temp_12_0um_nom", "temp_11_0um_nom - temp_12_0um_nom", "temp_3_75um_nom",
        "temp_11_0um_nom_stddev_3x3", "solar_zenith_angle", "air_temperature", "surface_pressure",
        "total_precipitable_water",
    ],
    "group": "site",
}  # fmt: skip
HOLD_OUTS = (["gwn", "sgp", "tbl"], ["psu", "bon", "srrl"], ["fpk", "sxf", "dra"])


def run(product: str, tables: dict[str, dict]) -> dict[str, list[dict]]:
    """The champions' rows of scores, by name."""
    folder = Path("build") / f"real-{product}"
    lines = ["[services]", *(f'{name}_url = "http://127.0.0.1:9"' for name in ("psl", "ghcn", "modis_caliop", "gfs"))]
    for name, settings in tables.items():
        lines += [f"[{product}.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "atmos.toml").write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, "-m", "atmos_dagster", "run"], cwd=folder, check=True)
    scores = {name: json.loads((folder / "reports" / name / "metrics.json").read_text())["scores"] for name in tables}
    return {name: [row for row in rows if row["champion"]] for name, rows in scores.items()}


def precip() -> None:
    rows = [row | {"site": name} for name, champions in run("precip", SITES).items() for row in champions]
    print("\n| Site | Lead, h | Champion | Brier skill | 95% interval |")
    for row in rows:
        interval = "{brier_skill_low:.3f} to {brier_skill_high:.3f}".format(**row)
        print("| {site} | {lead_hours} | {model} | {brier_skill:.3f} | {0} |".format(interval, **row))
    print(f"| mean | | | {fmean(row['brier_skill'] for row in rows):.3f} | |")


def cloud() -> None:
    found = run("cloud", {"-".join(sites): GOES | {"test_groups": sites} for sites in HOLD_OUTS})
    rows = [champions[0] | {"sites": name.replace("-", ", ")} for name, champions in found.items()]
    pooled = {key: fmean([row[key] for row in rows], [row["rows"] for row in rows]) for key in ("mae_hpa", "coverage")}
    print("\n| Held-out sites | Rows | Champion | MAE, hPa | In the 90% interval |")
    for row in [*rows, pooled | {"sites": "pooled", "rows": sum(row["rows"] for row in rows), "model": ""}]:
        print("| {sites} | {rows:,} | {model} | {mae_hpa:.1f} | {coverage:.1%} |".format(**row))


if __name__ == "__main__":
    if not (DATA / "iberia").is_dir():
        sys.exit(f"Skipped: there is no real data in {DATA}. Set ATMOS_REAL_DATA.")
    for name in sys.argv[1:] or ["precip", "cloud"]:
        {"precip": precip, "cloud": cloud}[name]()
