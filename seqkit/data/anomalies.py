"""Scores how unusual each point of a stream is, from its forecast and the errors before it."""

import numpy as np

THRESHOLD = 6.0


def scores(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    import pandas as pd

    errors = pd.DataFrame(np.abs(values - expected))
    return (errors / (errors**2).expanding(30).mean().shift() ** 0.5).to_numpy()
