"""Cloud top pressure and height for every pixel of a swath, or every row of a table."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from atmos_dagster.cloud import features, product
from atmos_dagster.cloud.collocation import pixel_columns
from atmos_dagster.cloud.matchups import REFLECTANCE_NAME, predictor_name, table_predictors
from atmos_dagster.cloud.model import Retriever
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.product import Flag
from atmos_dagster.errors import InputError
from atmos_dagster.files import change_mark, code_version, fingerprint, read_json, write_json
from atmos_dagster.pipeline import Result
from atmos_dagster.sources import columns
from atmos_dagster.sources.nwp import Nwp
from atmos_dagster.sources.profiles import Profiles
from atmos_dagster.sources.swath import Swath, read_cloud_mask, read_period, read_swath

log = logging.getLogger(__name__)

PIXELS_PER_STRETCH, PIXELS_PER_CHUNK = 1_000_000, 100_000


@dataclass(frozen=True)
class Retrieved:
    files: list[Path]  # the netCDF file and its picture
    pixels: int
    cloudy: int
    extrapolated: int
    simulated: bool

    def __str__(self) -> str:
        note = " SIMULATED model or input: not a measurement." * self.simulated
        return (
            f"{self.files[0]}: {self.cloudy:,} of {self.pixels:,} pixels are cloudy, {self.extrapolated:,} of "
            f"them outside the training range.{note}"
        )


def _retrieve_rows(
    model: Retriever, inputs: np.ndarray, surface_hpa: np.ndarray, mask: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Pressures for the cloudy rows, NaN for the others, and a flag for each."""
    good = np.isfinite(inputs).all(axis=1)
    flags = np.zeros(len(inputs), np.uint8)
    probability = np.full(len(inputs), np.nan, np.float32)
    if mask is not None:
        probability[good] = mask[good]
    elif not model.about["has_cloud_mask"]:
        probability[good], flags[good] = 1, Flag.ASSUMED_CLOUDY
    elif good.any():
        probability[good] = model.cloud_probability(inputs[good])
    cloudy = probability >= 0.5
    flags[np.isnan(probability)], flags[probability < 0.5] = Flag.BAD_INPUT, Flag.CLEAR
    pressures = np.full((len(inputs), 3), np.nan, np.float32)
    if cloudy.any():
        pressures[cloudy] = model.pressure_hpa(inputs[cloudy], surface_hpa[cloudy])
        flags[cloudy & model.is_outside(inputs)] |= np.uint8(Flag.OUTSIDE_TRAINING_RANGE)
        flags[pressures[:, 1] >= surface_hpa] |= np.uint8(Flag.LIMITED_BY_SURFACE)
    return dict(zip(("ctth_pres_p05", "ctth_pres", "ctth_pres_p95"), 100 * pressures.T, strict=True)) | {
        "cloud_probability": probability,
        "quality_flag": flags,
    }


@dataclass(frozen=True)
class Stretch:
    """Pixels of a swath with their weather, which must be read on one thread."""

    image: Swath
    lines: np.ndarray
    pixels: np.ndarray
    weather: pd.DataFrame  # by NWP cell
    profiles: Profiles | None
    cell: np.ndarray  # each pixel's, or -1

    @classmethod
    def read(cls, image: Swath, nwp: Nwp, lines: np.ndarray, pixels: np.ndarray) -> Self:
        latitude, longitude, t11 = (image.images[name][lines, pixels] for name in ("latitude", "longitude", "t11"))
        cells, cell, located = pd.DataFrame(), np.full(len(lines), -1), ~np.isnan(latitude + longitude + t11)
        if located.any():
            cells, cell[located] = nwp.columns(image.times[lines[located]], latitude[located], longitude[located])
        profiles = Profiles.of_matchups(cells)
        return cls(image, lines, pixels, features.weather(cells, profiles), profiles, cell)

    def predictors(self, own: slice = slice(None)) -> pd.DataFrame:
        seen = pixel_columns(self.image, self.lines[own], self.pixels[own])
        return features.predictors(seen, self.weather.reindex(self.cell[own]))


def _retrieve_swath(model: Retriever, image: Swath, nwp: Nwp, mask: np.ndarray | None) -> dict[str, np.ndarray]:
    shape, size = image.images["t11"].shape, image.images["t11"].size
    found = product.empty(shape)

    def retrieve_chunk(stretch: Stretch, start: int) -> None:
        own = slice(start, start + PIXELS_PER_CHUNK)
        table, cell, at = (
            stretch.predictors(own),
            stretch.cell[own],
            stretch.lines[own] * shape[1] + stretch.pixels[own],
        )
        inputs = table[model.about["predictors"]].to_numpy(copy=True)
        inputs[cell < 0] = np.nan
        rows = _retrieve_rows(model, inputs, table["x_surface_hpa"].to_numpy(), None if mask is None else mask.flat[at])
        for name, values in rows.items():
            found[name].ravel()[at[0] : at[-1] + 1] = values
        if stretch.profiles is not None:
            cloudy = np.flatnonzero(~np.isnan(rows["ctth_pres"]))
            profiles, pressure_hpa = stretch.profiles.take(cell[cloudy]), rows["ctth_pres"][cloudy] / 100
            found["cloud_top_altitude"].ravel()[at[cloudy]] = height_m = profiles.height_at(pressure_hpa)
            found["ctth_alti"].ravel()[at[cloudy]] = height_m - profiles.height_m[:, 0]
            found["ctth_tempe"].ravel()[at[cloudy]] = profiles.temperature_at(pressure_hpa)

    def chunks() -> Iterator[tuple[Stretch, int]]:
        for first in range(0, size, PIXELS_PER_STRETCH):
            numbers = np.arange(first, min(first + PIXELS_PER_STRETCH, size))
            stretch = Stretch.read(image, nwp, *np.divmod(numbers, shape[1]))
            yield from ((stretch, start) for start in range(0, len(numbers), PIXELS_PER_CHUNK))

    # joblib draws from the generator under a lock, so the NWP files are never read by two threads at once.
    Parallel(n_jobs=-1, prefer="threads", batch_size=1)(delayed(retrieve_chunk)(*each) for each in chunks())
    return found | {"lat": image.images["latitude"], "lon": image.images["longitude"]}


def _retrieve_table(model: Retriever, path: Path, sheet: str | None) -> dict[str, np.ndarray]:
    names = model.about["predictors"]
    expressions = model.about["expressions"] or [name.removeprefix(features.PREFIX) for name in names]
    table = table_predictors(
        columns.read_columns(path, sheet), [each for each in expressions if predictor_name(each) in names], path
    )
    inputs = table[names].fillna({name: 0 for name in names if re.search(REFLECTANCE_NAME, name)}).to_numpy()
    surface_hpa = table.reindex(columns=["surface_hpa"]).to_numpy()[:, 0]
    return {name: values[:, None] for name, values in _retrieve_rows(model, inputs, surface_hpa, None).items()}


def _require_fit(model: Retriever, image: Swath, path: Path, has_mask: bool, other_instrument: bool) -> bool:
    """Whether the swath is from another instrument, if that is allowed."""
    if model.about["expressions"]:
        raise InputError(
            f"{path} is a swath, but the model learned from a table. "
            f"Give a table with its columns: {', '.join(model.about['expressions'])}."
        )
    if not (has_mask or model.about["has_cloud_mask"]):
        raise InputError(f"{path} needs --cloud-mask: the matchups had too few clear rows to learn one from.")
    is_other = image.instrument not in model.about["instruments"]
    if is_other and not other_instrument:
        raise InputError(
            f"{path} is from {image.instrument or 'an unknown imager'}, but the model learned from "
            f"{' and '.join(model.about['instruments']) or 'an unnamed one (set `instrument`)'}, whose "
            "channels may differ. "
            "Train on matchups of this imager, or pass --other-instrument."
        )
    return is_other


def retrieve_file(
    model: Retriever,
    path: Path,
    output: Path,
    nwp_files: Sequence[Path] = (),
    mask_file: Path | None = None,
    other_instrument: bool = False,
    sheet: str | None = None,
) -> Retrieved:
    """`output` is a .nc file, or a folder in which the file gets the name that satpy expects."""
    image, simulated = None, model.about["simulated"]
    if path.suffix.lower() in columns.SUFFIXES:
        if mask_file:
            raise InputError(f"{path} is a table, and --cloud-mask is for swaths. Keep only its cloudy rows instead.")
        found = _retrieve_table(model, path, sheet)
    else:
        image = read_swath(path)
        is_other = _require_fit(model, image, path, mask_file is not None, other_instrument)
        if not nwp_files:
            raise InputError(f"{path} needs the weather of its time. Give NWP files with --nwp or the setting `nwp`.")
        nwp = Nwp(nwp_files)
        found = _retrieve_swath(
            model, image, nwp, read_cloud_mask(mask_file, image.images["t11"].shape) if mask_file else None
        )
        found["quality_flag"][~np.isnan(found["ctth_pres"]) & is_other] |= np.uint8(Flag.OTHER_INSTRUMENT)
        simulated |= image.simulated or nwp.simulated
    flags = found["quality_flag"]
    if (flags == Flag.BAD_INPUT).all():
        raise InputError(f"{path}: no pixel has every input. Check its values, and that any NWP files cover its area.")
    if output.suffix.lower() != ".nc":
        output = output / product.file_name(path, image)
    if output.resolve() in {each.resolve() for each in (path, *nwp_files, mask_file or path)}:
        raise InputError(f"{output} is one of the inputs. Choose another output.")
    files = product.write(output, found, image, model.about | {"input": path.name, "any_simulated": simulated})
    return Retrieved(
        files,
        flags.size,
        int(np.isfinite(found["ctth_pres"]).sum()),
        int((flags & Flag.OUTSIDE_TRAINING_RANGE > 0).sum()),
        simulated,
    )


def step(pipeline: CloudPipeline) -> Result:
    """Retrieve each file, unless it has been with the same model and the same NWP files of its time."""
    model, record_path = Retriever.of(pipeline), pipeline.folder / "retrievals.json"
    earlier, record = read_json(record_path) if record_path.exists() else {}, {}

    def retrieve_once(path: Path) -> None:
        nwp_files = [] if path.suffix.lower() in columns.SUFFIXES else pipeline.near_in_time("nwp", read_period(path))
        marks = [change_mark(each) for each in (path, *nwp_files)]
        key = fingerprint(model.about, path.name, marks, pipeline.settings.sheet, code_version("cloud", "sources"))
        if key not in earlier or not all(
            (pipeline.retrievals_folder / name).exists() for name in earlier[key]["files"]
        ):
            done = retrieve_file(model, path, pipeline.retrievals_folder, nwp_files, sheet=pipeline.settings.sheet)
            log.info("%s: %s", pipeline.name, done)
            earlier[key] = {"files": [each.name for each in done.files], "pixels": done.pixels, "cloudy": done.cloudy}
            write_json(record_path, earlier)
        record[key] = earlier[key]

    failures = []
    for path in pipeline.find_files("retrieve", pipeline.settings.retrieve or ()):
        try:
            retrieve_once(path)
        except InputError as error:  # one bad swath must not hold up those that arrive after it
            failures.append(str(error))
    if failures:
        raise InputError("\n".join(failures))
    write_json(record_path, record)
    entries = list(record.values())
    return Result(
        f"{len(entries)} in {pipeline.retrievals_folder.relative_to(pipeline.project.folder).as_posix()}",
        [pipeline.retrievals_folder / name for entry in entries for name in entry["files"]],
        {
            "rows": sum(entry["pixels"] for entry in entries),
            "files": len(entries),
            "simulated": model.about["simulated"],
        },
        {
            "x_label": "File",
            "y_label": "Cloudy pixels",
            "x": list(range(1, len(entries) + 1)),
            "lines": {"cloudy": [entry["cloudy"] for entry in entries]},
        },
    )
