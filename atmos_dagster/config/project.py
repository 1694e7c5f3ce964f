"""A project's `atmos.toml`, checked and frozen."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import pydantic
from pydantic import model_validator

from atmos_dagster.config.base import Cluster, Operations, Services, Settings
from atmos_dagster.config.cloud import PaperSizes, Retrieval
from atmos_dagster.config.precip import ForestSettings, MlpSettings, RbfSettings, Site
from atmos_dagster.errors import InputError, SettingError
from atmos_dagster.files import fingerprint

FILE_NAME = "atmos.toml"


def identifier(site_name: str) -> str:
    """A site's name as Dagster and SQL accept it. If that loses more than accents, a hash keeps names apart."""
    unaccented = "".join(each for each in unicodedata.normalize("NFKD", site_name) if not unicodedata.combining(each))
    if re.fullmatch(r"[a-z][a-z0-9_]*", spelled := re.sub("[- ]", "_", unaccented.lower())):
        return spelled
    return f"{'_'.join(re.findall('[a-z][a-z0-9]*', spelled)) or 'site'}_{fingerprint(site_name)[:6]}"


def folder_name(site_name: str) -> str:
    return site_name if re.fullmatch(r"\w[\w -]*(?<! )", site_name) else identifier(site_name)


class Project(Settings):
    folder: Path
    services: Services = Services()
    operations: Operations = Operations()
    cluster: Cluster | None = None
    precip: dict[str, Site] = pydantic.Field(default_factory=dict)
    cloud: dict[str, Retrieval] = pydantic.Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        for name in self.names:
            if not (name.strip() and name.isprintable() and len(name) <= 60):
                raise ValueError(f"name the site {name!r} with 1 to 60 characters, on one line")
        if len({identifier(name) for name in self.names}) < len(self.names):
            raise ValueError(
                "two names are the same, or differ only in letter case, accents, spaces, - or _; rename one"
            )
        return self

    @property
    def names(self) -> list[str]:
        return [*self.precip, *self.cloud]

    @property
    def state_folder(self) -> Path:
        return self.folder / ".atmos"

    def select(self, names: list[str] | None) -> list[str]:
        """The named sites and retrievals, or all of them. A name may be spelled as in SQL."""
        path = self.folder / FILE_NAME
        if not self.names:
            raise InputError(f"{path} has no site. Add one with `atmos init . --site NAME --lat LAT --lon LON`.")
        spelled = {identifier(name): name for name in self.names}
        for name in names or []:
            if identifier(name) not in spelled:
                raise InputError(f"{path} has no site {name!r}. Its sites are: {', '.join(self.names)}.")
        return list(dict.fromkeys(spelled[identifier(name)] for name in names or self.names))


def explain_setting(error: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in error["loc"])
    if error["type"] == "extra_forbidden":
        tables = (Site, Services, Operations, Cluster, MlpSettings, RbfSettings, ForestSettings, Retrieval, PaperSizes)
        known = [*Project.model_fields, *(name for table in tables for name in table.model_fields)]
        close = [
            name for name in difflib.get_close_matches(error["loc"][-1].lower(), known) if name != error["loc"][-1]
        ]
        return f"{key}: unknown key; " + (f"did you mean {close[0]}?" if close else "see docs/settings.md.")
    if error["type"] == "missing":
        return f"{key}: missing; add it."
    given = "" if isinstance(error["input"], dict) else f" = {error['input']!r}"
    return f"{key}{given}: {error['msg'].removeprefix('Value error, ')}.".removeprefix(": ")


def parse_project(text: str, folder: Path) -> Project:
    path = folder / FILE_NAME
    try:
        given = tomllib.loads(text)
        if "folder" in given:
            raise InputError(f"{path}: folder: unknown key; a project's folder is the one that holds this file.")
        if "cluster" in given and not find_spec("dagster_celery"):
            raise InputError(f'{path}: [cluster] needs the extra. In the checkout, run `pip install ".[cluster]"`.')
        return Project(folder=folder.resolve(), **given)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Put text in quotes, and use / in paths.") from None
    except pydantic.ValidationError as error:
        raise SettingError(f"{path}: " + "\n  ".join(explain_setting(each) for each in error.errors())) from None


def read_settings(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not in UTF-8, as TOML must be. Save it again with that encoding.") from None


def load_project(folder: Path | str = ".") -> Project:
    path = Path(folder).resolve() / FILE_NAME
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. Change to a project's folder, or start one with `atmos init` or `atmos demo`."
        )
    return parse_project(read_settings(path), path.parent)
