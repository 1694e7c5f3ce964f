"""The demo project: small simulated inputs for both products, with no use of the network."""

from datetime import date, timedelta
from pathlib import Path

from atmos_dagster.config import FILE_NAME, Project, load_project, read_settings
from atmos_dagster.config.base import SIMULATED_GFS
from atmos_dagster.errors import InputError
from atmos_dagster.files import write_text

YEARS = range(2019, 2024)
FORECAST_DAYS = 21
TITLE = "# The atmos demo. Its data are simulated, so its scores support no claim of skill."
SETTINGS = f"""\
{TITLE}

[services]                       # a closed local port: the demo downloads nothing
psl_url = "http://127.0.0.1:9"
ghcn_url = "http://127.0.0.1:9"
modis_caliop_url = "http://127.0.0.1:9"
gfs_url = "{SIMULATED_GFS}"            # a loopback server that lives as long as the command

[precip.simulated]
latitude = 43.70
longitude = -72.29
box = [9, 7]
predictors = "simulated/psl/**/*.nc"
truth = "simulated/gauge.csv"
threshold_mm = 1.0
mlp.structures = [[32], [64, 32]]   # smaller than the default, for a quick demo

[cloud.simulated-cloud]
matchups = "simulated/matchups/*.h5"
nwp = "simulated/nwp.nc"
retrieve = "simulated/S_NWC_avhrr_*.nc"
"""


def demo_days() -> list[date]:
    """The last days that the gauge covers, which are in the test period."""
    return [date(YEARS[-1], 12, 30) - timedelta(days=back) for back in reversed(range(FORECAST_DAYS))]


def create_demo(folder: Path) -> Project:
    """Write whatever of the demo is missing from `folder`."""
    path, gauge = folder / FILE_NAME, folder / "simulated" / "gauge.csv"
    if not path.exists():
        write_text(path, SETTINGS)
    elif not read_settings(path).startswith(TITLE):
        raise InputError(f"{path} belongs to another project. Give the demo a new folder: `atmos demo DIR`.")
    project = load_project(folder)
    if not gauge.exists() and (site := project.precip.get("simulated")):
        from atmos_dagster.simulate.psl_files import write_archive, write_gauge

        write_archive(folder / "simulated" / "psl", site, YEARS)
        write_gauge(gauge, site, YEARS)  # last, so that it marks the inputs as complete
    if not (folder / "simulated" / "nwp.nc").exists() and "simulated-cloud" in project.cloud:
        from atmos_dagster.simulate.cloud_files import write_demo_inputs

        write_demo_inputs(folder / "simulated")
    return project
