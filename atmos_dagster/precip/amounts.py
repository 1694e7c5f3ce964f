"""One distribution for each forecast, so that its probability, amount, range and heavier odds cannot disagree.

A window is wet with a calibrated probability, and then holds the threshold plus a gamma-distributed excess.
Otherwise it holds nothing, or a drizzle spread evenly below the threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, gammaincc, gammaincinv

from atmos_dagster.learn import calibration
from atmos_dagster.learn.base import Stored
from atmos_dagster.learn.folds import Folds

RESOLUTION_MM = 0.1
VARIANCE_POWER = 1.5  # of the mean excess: heavier rain is less uncertain in proportion to its size
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def quantile_column(level: float) -> str:
    return f"p{round(100 * level):02}_mm"


def _tenths(amount_mm: np.ndarray | float) -> np.ndarray:
    return np.floor(np.asarray(amount_mm, float) / RESOLUTION_MM + 0.5 + 1e-6)


def is_wet(amount_mm: np.ndarray, threshold_mm: np.ndarray | float) -> np.ndarray:
    """Both are rounded to 0.1 mm first, as archives store 0.10 inch as 2.5 mm."""
    return _tenths(amount_mm) >= _tenths(threshold_mm)


@dataclass(frozen=True)
class Distribution:
    threshold_mm: float
    probability: np.ndarray
    drizzle_chance: np.ndarray  # if not wet
    drizzle_top_mm: float
    excess_mm: np.ndarray  # the mean, if wet
    shape: np.ndarray | float

    @property
    def mean_mm(self) -> np.ndarray:
        drizzle_mm = self.drizzle_chance * self.drizzle_top_mm / 2
        return self.probability * (self.threshold_mm + self.excess_mm) + (1 - self.probability) * drizzle_mm

    def exceeds(self, amount_mm: float) -> np.ndarray:
        """The probability of at least an amount that is at or above the threshold."""
        return self.probability * gammaincc(self.shape, (amount_mm - self.threshold_mm) * self.shape / self.excess_mm)

    def quantile_mm(self, level: float) -> np.ndarray:
        dry = 1 - self.probability
        wet_level = np.clip((level - dry) / np.maximum(self.probability, 1e-12), 0, 1)
        drizzle_level = 1 - (1 - level / np.maximum(dry, 1e-12)) / np.maximum(self.drizzle_chance, 1e-12)
        wet_mm = self.threshold_mm + gammaincinv(self.shape, wet_level) * self.excess_mm / self.shape
        return np.where(level > dry, wet_mm, self.drizzle_top_mm * np.clip(drizzle_level, 0, 1))

    def amount_columns(self, heavy_mm: Sequence[float]) -> dict[str, np.ndarray]:
        columns = {"amount_mm": self.mean_mm} | {quantile_column(level): self.quantile_mm(level) for level in QUANTILES}
        return columns | {f"probability_{mm:g}mm".replace(".", "p"): self.exceeds(mm) for mm in heavy_mm}


@dataclass(eq=False, repr=False)
class Calibration(Stored):
    """Turns the scores (row, model, occurrence or log amount) of one lead into distributions.

    With several models it is their blend. `as_given` takes the first score as the probability itself.
    """

    threshold_mm: float
    as_given: bool = False

    def _occurrence_columns(self, scores: np.ndarray) -> np.ndarray:
        return np.column_stack([scores[:, :, 0], calibration.log_odds(scores[:, :, 0])])

    def _probability(self, coefficients: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if self.as_given:
            return scores[:, 0, 0].astype(float)
        return expit(calibration.linear(coefficients, self._occurrence_columns(scores)))

    def _amount_columns(self, scores: np.ndarray, probability: np.ndarray) -> np.ndarray:
        # Held to the range seen in training: the mean is exponential in these.
        return np.column_stack(
            [calibration.log_odds(probability), np.clip(scores[:, :, 1], 0, self.notes_["largest_score"])]
        )

    def fit(self, scores: np.ndarray, observed_mm: np.ndarray, folds: Folds) -> Self:
        """Fit on held-out scores. The validation score and the cut-off are cross-validated once more."""
        known = ~np.isnan(observed_mm)
        scores, observed_mm = scores[known], observed_mm[known]
        wet, columns = is_wet(observed_mm, self.threshold_mm), self._occurrence_columns(scores)
        validation = np.empty(len(wet))
        for train, own in zip(folds.train[:, known], folds.held_out[:, known], strict=True):
            validation[own] = self._probability(calibration.fit_probability(columns[train], wet[train]), scores[own])
        occurrence = calibration.fit_probability(columns, wet)
        probability = self._probability(occurrence, scores)
        drizzle = ~wet & (observed_mm > 0)
        drizzle_top_mm = 2 * observed_mm[drizzle].mean() if drizzle.any() else 0
        self.notes_ = {
            "validation_brier": float(np.mean((validation - wet) ** 2)),
            "cutoff": calibration.best_cutoff(validation, wet),
            "largest_score": max(0, float(scores[:, :, 1].max())),
            "drizzle_top_mm": max(0, float(min(drizzle_top_mm, self.threshold_mm - RESOLUTION_MM))),
        }
        amount_columns = self._amount_columns(scores, probability)
        excess_mm = np.maximum(observed_mm[wet] - self.threshold_mm, RESOLUTION_MM / 4)
        excess = calibration.fit_positive_mean(amount_columns[wet], excess_mm)
        mean_mm = np.exp(calibration.linear(excess, amount_columns[wet]))
        dispersion = np.mean((excess_mm - mean_mm) ** 2 / mean_mm**VARIANCE_POWER)
        self.notes_["dispersion"] = float(np.clip(dispersion, 0.01, 50))
        self.arrays_ = {
            "occurrence": occurrence,
            "excess": excess,
            "drizzle": calibration.fit_probability(amount_columns[~wet, :1], drizzle[~wet]),
        }
        return self

    def member_weights(self) -> np.ndarray:
        """About how far the log odds follow each model's own; a probability moves a quarter as fast at most."""
        return np.array([0.25, 1]) @ self.arrays_["occurrence"][:-1].reshape(2, -1)

    def predict(self, scores: np.ndarray) -> Distribution:
        probability = self._probability(self.arrays_["occurrence"], scores)
        columns = self._amount_columns(scores, probability)
        excess_mm = np.exp(calibration.linear(self.arrays_["excess"], columns))
        return Distribution(
            self.threshold_mm,
            probability,
            expit(calibration.linear(self.arrays_["drizzle"], columns[:, :1])),
            self.notes_["drizzle_top_mm"],
            excess_mm,
            excess_mm ** (2 - VARIANCE_POWER) / self.notes_["dispersion"],
        )
