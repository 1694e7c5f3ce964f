"""Which rows are for testing, and the paper's ways of sampling the rest."""

from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.cloud.pipeline import file_key
from atmos_dagster.config import Retrieval
from atmos_dagster.errors import InputError
from atmos_dagster.files import fingerprint

TEST_SHARE = 0.2
FEWEST_GROUPS = 4
STAND_IN_GROUPS = 50
SAMPLINGS = {"simple": None, "equal": (1, 1, 1), "low-heavy": (2, 1, 1)}


def assign(groups: pd.Series, settings: Retrieval, where: str) -> tuple[pd.DataFrame, str]:
    """Each row's `group` and `is_test`, and how they were made: by "group", by "stretch" or at "random"."""
    kind, names = "group", sorted(groups.dropna().unique())
    tested = [str(each).lower() for each in settings.test_groups or ()]
    tested = [key if name not in names and (key := file_key(Path(name))) in names else name for name in tested]
    for name in [name for name in tested if name not in names][:1]:
        raise InputError(
            f"{where}: no row is in the group {name!r}. "
            f"Choose `test_groups` from: {', '.join(names[:30]) or 'none; set `group`'}."
        )
    if not names:
        kind, groups = (
            "random",
            pd.Series(np.random.default_rng(settings.seed).integers(STAND_IN_GROUPS, size=len(groups))).astype(str),
        )
    elif len(names) - len(tested) < FEWEST_GROUPS - bool(tested):
        # Too few groups to validate on: long stretches of rows keep most neighbours together.
        within = (
            groups.groupby(groups).cumcount() * (STAND_IN_GROUPS // FEWEST_GROUPS) // groups.map(groups.value_counts())
        )
        groups = groups.where(groups.isin(tested) | groups.isna(), groups + " " + within.astype(str))
        kind = "group" if tested else "stretch"
    if not tested:
        shuffled = sorted(groups.dropna().unique(), key=lambda name: fingerprint(name, settings.seed))
        tested = shuffled[: max(1, round(TEST_SHARE * len(shuffled)))]
    return pd.DataFrame({"group": groups, "is_test": groups.isin(tested)}), kind


def sample(rows: np.ndarray, classes: np.ndarray, sampling: str, seed: int) -> list[np.ndarray]:
    """Training, validation and test rows, 50/25/25, as many as the sampling's class ratio allows."""
    random, ratio = np.random.default_rng(seed), SAMPLINGS[sampling]
    strata = [random.permutation(rows)]
    if ratio:
        strata = [strata[0][classes[strata[0]] == kind] for kind in range(len(ratio))]
        unit = min(len(stratum) // share for stratum, share in zip(strata, ratio, strict=True))
        strata = [stratum[: unit * share] for stratum, share in zip(strata, ratio, strict=True)]
    thirds = zip(*(np.split(each, [len(each) // 2, 3 * len(each) // 4]) for each in strata), strict=True)
    return [np.sort(np.concatenate(parts)) for parts in thirds]
