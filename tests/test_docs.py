"""The examples in the README and the docs."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import dagster as dg
import pytest
import typer
from projects import write_project

from atmos_dagster.cli import app
from atmos_dagster.config import parse_project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    return [each for page in PAGES for each in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


COMMANDS = [
    shlex.split(line, comments=True)[1:]
    for example in examples("sh")
    for line in example.replace("\\\n", " ").splitlines()
    if line.startswith("atmos ")
]


def test_the_python_and_sql_examples_run(atmos, tmp_path):
    assert atmos(write_project(tmp_path, name="cordoba"), "run").code == 0
    shutil.copy(tmp_path / "fields.nc", tmp_path / "new.nc")
    namespaces = [{} for _ in examples("python")]
    for example, namespace in zip(examples("python"), namespaces, strict=True):
        exec(example, namespace)
    (merged,) = (each["defs"] for each in namespaces if "defs" in each)
    dg.Definitions.validate_loadable(merged)
    result = dg.materialize(merged.assets, selection="mean_skill", resources=merged.resources)
    assert 0.4 < result.output_for_node("mean_skill") < 0.6
    assert [atmos(tmp_path, *each).code for each in COMMANDS if each[0] == "sql"] == [0, 0]


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_every_command_is_one_that_atmos_takes(arguments):
    assert typer.main.get_command(app).commands[arguments[0]].make_context("atmos", arguments[1:]).args == []


@pytest.mark.parametrize("example", examples("toml"), ids=lambda text: text.split()[0])
def test_every_settings_example_is_valid(example):
    assert parse_project(example, ROOT).model_fields_set == {"folder", *tomllib.loads(example)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
