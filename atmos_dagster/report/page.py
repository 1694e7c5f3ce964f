"""Fill a template. Every value is escaped, so users' text stays text."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from atmos_dagster.files import write_text


def _number(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{round(value, digits) + 0:,.{digits}f}".replace("-", "−")


def _percent(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}%}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("atmos_dagster.report"), autoescape=True, undefined=jinja2.StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    environment.filters |= {"number": _number, "percent": _percent}
    return environment


def write_page(path: Path, template: str, **values: Any) -> Path:
    return write_text(path, _environment().get_template(template).render(**values))
