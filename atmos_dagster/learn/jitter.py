"""Keep a network from telling groups apart by the inputs that hardly vary within one.

A site's surface pressure is in effect its name, and a network that learns names fails at a new site. Noise on such
inputs leaves it only their broad effect.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.mlp import MLP

STRENGTH = 4
SMALLEST_WORTH_TRYING = 0.3


def group_jitter(X: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For standardised inputs. It grows with the square of the share of an input's variance that is between groups."""
    by_group = pd.DataFrame(X, copy=False).groupby(groups)
    between = np.average((by_group.mean() - X.mean(axis=0)) ** 2, axis=0, weights=by_group.size())
    return STRENGTH * (between / np.maximum(X.var(axis=0), 1e-12)) ** 2


def fit_with_best_jitter(network: MLP, X: np.ndarray, y: np.ndarray, folds: Folds, groups: np.ndarray) -> MLP:
    """Of the network fitted with and without jitter, the one that cross-validates better."""
    jitter = group_jitter(X, groups)
    tried = [(), jitter.tolist()] if jitter.max() >= SMALLEST_WORTH_TRYING else [()]
    fits = [replace(network, jitter=each).fit(X, y, folds) for each in tried]
    return min(fits, key=lambda fit: min(each["validation_loss"] for each in fit.notes_["search"]))
