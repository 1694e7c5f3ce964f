"""Verification scores. An undefined one, such as the error on wet cases when there are none, is None."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from atmos_dagster.learn.bootstrap import interval, resampled_totals
from atmos_dagster.learn.calibration import best_cutoff

BLOCK_DAYS = 14


def _ratio(top: float, bottom: float) -> float | None:
    return float(top / bottom) if bottom else None


def yes_no_scores(says_wet: np.ndarray, wet: np.ndarray) -> dict[str, float | None]:
    """The paper's three error rates, and the threat score: hits / (hits + misses + false alarms)."""
    hits, misses, false_alarms = (says_wet & wet).sum(), (~says_wet & wet).sum(), (says_wet & ~wet).sum()
    return {
        "error_wet": _ratio(misses, wet.sum()),
        "error_dry": _ratio(false_alarms, (~wet).sum()),
        "error_all": _ratio(misses + false_alarms, len(wet)),
        "threat_score": _ratio(hits, hits + misses + false_alarms),
        "false_alarm_ratio": _ratio(false_alarms, hits + false_alarms),
    }


def errors_at_best_cutoff(
    validation: np.ndarray, validation_wet: np.ndarray, score: np.ndarray, wet: np.ndarray
) -> dict[str, float | None]:
    """Yes/no scores of `score` at the cut-off that suits `validation`. NaN marks rows to leave out."""
    chosen_on, scored = np.isfinite(validation + validation_wet), np.isfinite(score + wet)
    cutoff = best_cutoff(validation[chosen_on], validation_wet[chosen_on]) if chosen_on.any() else np.inf
    return yes_no_scores(score[scored] >= cutoff, wet[scored] == 1)


def area_under_roc(probability: np.ndarray, wet: np.ndarray) -> float | None:
    """The chance that a wet case got a higher probability than a dry one (Mann-Whitney)."""
    wet_count = int(wet.sum())
    return _ratio(
        rankdata(probability)[wet].sum() - wet_count * (wet_count + 1) / 2, wet_count * (len(wet) - wet_count)
    )


def skill(loss: np.ndarray, reference_loss: np.ndarray) -> float | None:
    """1 - mean loss / the reference's mean loss: 0 is no better, 1 is perfect."""
    return _ratio(reference_loss.sum() - loss.sum(), reference_loss.sum())


def skill_interval(loss: np.ndarray, reference_loss: np.ndarray, times: pd.Series) -> tuple[float, float]:
    """A 95% interval from resampling whole fortnights, since one spell of weather makes many alike cases."""
    total, reference = resampled_totals(
        [loss, reference_loss], ((times - times.min()).dt.days // BLOCK_DAYS).to_numpy()
    )
    return interval((reference - total) / np.maximum(reference, 1e-12))


def pinball_loss(quantile: np.ndarray, observed: np.ndarray, level: float) -> np.ndarray:
    """level x the shortfall, or (1 - level) x the excess."""
    return np.maximum(level * (observed - quantile), (level - 1) * (observed - quantile))
