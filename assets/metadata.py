"""What the UI shows of a materialization."""

from pathlib import Path
from typing import Any

import dagster as dg

from atmos_dagster.config import identifier
from atmos_dagster.pipeline import Stamp
from atmos_dagster.resources import Warehouse


def describe(stamps: list[Stamp], project_folder: Path, plot: bool = True) -> dict[str, Any]:
    """One step's metadata and plot, joined over its parts if it has several stamps."""
    from atmos_dagster.report.figures import line_chart

    entries = {
        key: [stamp.metadata[key] for stamp in stamps if key in stamp.metadata]
        for stamp in stamps
        for key in stamp.metadata
    }
    metadata: dict[str, Any] = {
        key: max(values) for key, values in entries.items() if key not in ("rows", "first", "last")
    }
    if "rows" in entries:
        metadata["dagster/row_count"] = sum(entries["rows"])
    if "first" in entries:
        metadata["period"] = f"{min(entries['first'])} to {max(entries['last'])} UTC"
    if charts := [stamp.chart for stamp in stamps if stamp.chart and plot]:
        lines = {name: [value for chart in charts for value in chart["lines"][name]] for name in charts[0]["lines"]}
        image = line_chart(**charts[0] | {"x": [x for chart in charts for x in chart["x"]], "lines": lines})
        metadata["plot"] = dg.MetadataValue.md(f"![plot]({image})")
    first_file = project_folder / next(iter(stamps[0].file_bytes))
    return metadata | {"path": dg.MetadataValue.path(first_file.parent if len(stamps) > 1 else first_file)}


def score_table(warehouse: Warehouse, site: str) -> dg.TableMetadataValue:
    labels = "COLUMNS('^(lead_hours|model|champion|subset)$')"
    rounded = "round(COLUMNS('^(brier_skill|auc|threat_score|cutoff|mae_mm|mae_hpa|rmse_hpa|coverage)$'), 3) AS '\\1'"
    scores = warehouse.query(f"SELECT {labels}, {rounded} FROM {identifier(site)}_scores")
    return dg.MetadataValue.table([dg.TableRecord(row) for row in scores.to_dict("records")])
