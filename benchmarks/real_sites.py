"""Run the default recipe on four real sites and print the champions' test skill as a Markdown table.

Usage: python benchmarks/real_sites.py [PROJECT_FOLDER]. ATMOS_REAL_DATA names the data folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean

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


def main(folder: Path) -> None:
    if not (DATA / "iberia").is_dir():
        sys.exit(f"Skipped: there is no real data in {DATA}. Set ATMOS_REAL_DATA.")
    lines = ["[services]", 'psl_url = "http://127.0.0.1:9"', 'ghcn_url = "http://127.0.0.1:9"']
    for name, settings in SITES.items():
        lines += [f"[precip.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "atmos.toml").write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, "-m", "atmos_dagster", "run"], cwd=folder, check=True)
    print("\n| Site | Lead, h | Champion | Brier skill | 95% interval | Above the 95% quantile |\n" + "|---" * 6 + "|")
    skills = []
    for name in SITES:
        for row in json.loads((folder / "reports" / name / "metrics.json").read_text())["scores"]:
            if row["champion"]:
                skills.append(row["brier_skill"])
                print(
                    f"| {name} | {row['lead_hours']} | {row['model']} | {row['brier_skill']:.3f} | "
                    f"{row['brier_skill_low']:.3f} to {row['brier_skill_high']:.3f} | {row['share_above_p95']:.1%} |"
                )
    print(f"| mean | | | {mean(skills):.3f} | | |")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/real-sites"))
