"""Turn scores into probabilities and means that can be taken at face value."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

SMALLEST_PROBABILITY = 0.002


def log_odds(probability: np.ndarray) -> np.ndarray:
    return logit(np.clip(probability, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))


def linear(coefficients: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return columns @ coefficients[:-1] + coefficients[-1]


def _fit_rising(
    columns: np.ndarray, loss_and_slope: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Coefficients, the intercept last. No other is negative, so that a higher score never means less."""
    centre, scale = columns.mean(axis=0, dtype=float), np.maximum(columns.std(axis=0, dtype=float), 1e-6)
    design = np.column_stack([(columns - centre) / scale, np.ones(len(columns))])
    # A prior worth a fraction of one case keeps the fit finite when the scores separate the outcomes.
    prior = 0.1 / len(design)

    def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = loss_and_slope(design @ coefficients)
        return loss.mean() + prior * coefficients @ coefficients / 2, slope @ design / len(
            design
        ) + prior * coefficients

    bounds = [(0, None)] * columns.shape[1] + [(None, None)]
    fitted = minimize(objective, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B", bounds=bounds).x
    return np.append(fitted[:-1] / scale, fitted[-1] - fitted[:-1] @ (centre / scale))


def fit_probability(columns: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """Logistic regression: the probability is `expit(linear(coefficients, columns))`."""
    return _fit_rising(columns, lambda z: (np.logaddexp(0, z) - happened * z, expit(z) - happened))


def fit_positive_mean(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Poisson regression, whose means add up to the values' sum: the mean is `exp(linear(coefficients, columns))`."""
    return _fit_rising(columns, lambda z: (np.exp(z) - values * z, np.exp(z) - values))


def best_cutoff(probability: np.ndarray, happened: np.ndarray) -> float:
    """The probability from which saying yes gives the highest threat score."""
    order = np.argsort(-probability, kind="stable")
    ranked, hits = probability[order], np.cumsum(happened[order])
    threat = hits / (happened.sum() + np.arange(1, len(hits) + 1) - hits)
    is_last_of_equals = np.append(ranked[:-1] > ranked[1:], True)
    return float(ranked[np.argmax(threat * is_last_of_equals)])
