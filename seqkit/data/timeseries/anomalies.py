"""Scores how unusual each point of a stream is, from its forecast and the errors before it."""

import numpy as np

THRESHOLD = 3.0
_MEMORY, _LEAST_ERRORS, _HIGHEST = 10_000, 30, 1e6


def scores(errors: np.ndarray, positions: np.ndarray, lookback: int, season: int) -> np.ndarray:
    """Each absolute error `(rows, variables)` over what was usual before it. NaN until known."""
    # A forecast from a short history is worse. Its error must not set the bar for later ones.
    begins = np.r_[True, np.diff(positions) > lookback]
    age = (positions - np.maximum.accumulate(positions * begins))[:, None]
    young = age < lookback
    settled = _usual(np.where(young, np.nan, errors), min(max(lookback, _LEAST_ERRORS), _MEMORY))
    usual = np.where(young | np.isnan(settled), _usual(errors, _LEAST_ERRORS), settled)
    usual = np.where(age < min(season, lookback), np.nan, np.maximum(usual, errors / _HIGHEST))
    return errors / np.where(usual == 0, 1, usual)


def _usual(errors: np.ndarray, least: int) -> np.ndarray:
    """The geometric mean of the earlier errors' root mean square and their largest.

    By the first alone, every burst of a bursty series would be unusual. By the second alone, one
    outlier would hide all smaller ones.
    """
    import pandas as pd

    # In units of the first error, so that the squares stay within the range of float64.
    unit = errors[(errors > 0).argmax(axis=0), np.arange(errors.shape[1])]
    unit = np.where(unit > 0, unit, 1)
    past = pd.DataFrame(errors / unit).shift()
    largest = past.rolling(_MEMORY, least).max().to_numpy()
    square = (past**2).rolling(_MEMORY, least).mean().to_numpy()
    # A running sum keeps the rounding error of a huge value that has left it.
    typical = np.sqrt(np.clip(square, largest**2 / _MEMORY, largest**2))
    return unit * np.sqrt(typical * largest)
