"""The linear path beside the network, and the calibration of both on held-out data."""

import keras
import numpy as np

from seqkit.data import Run
from seqkit.data.forecasting import Forecasting, pinball
from seqkit.data.windows import Windows
from seqkit.templates.forecast.dataset import scaled_targets
from seqkit.templates.forecast.layers import Calibration

_LINEAR_REACH = 1536
_PENALTIES = (1e-5, 1e-3, 1e-2, 0.1, 1.0, 10.0)
_MOST_WINDOWS, _MOST_VALUES = 20_000, 20_000_000
_SHARES = np.linspace(0, 1, 11)
# An even blend is the safer guess, so another must beat it by more than this.
_CLEAR_GAIN = 0.005


def join_paths(network: keras.Model, preprocessor: Forecasting, linear: bool) -> keras.Model:
    """A model with the network's inputs and outputs, which blends and calibrates them."""
    inputs = {
        name: keras.Input(x.shape[1:], dtype=x.dtype, name=name)
        for name, x in network.input.items()
    }
    paths = [network(inputs)]
    if linear:
        options = {"use_bias": False, "kernel_initializer": "zeros", "dtype": "float32"}
        layer = keras.layers.Dense(preprocessor.horizon, **options, name="linear")
        paths.append(layer(inputs["history"][:, -min(preprocessor.lookback, _LINEAR_REACH) :]))
    outputs = Calibration(preprocessor.median, name="calibration")(*paths)
    return keras.Model(inputs, outputs, name="forecast")


class Paths:
    """The parts of a model from `join_paths`, during one training."""

    def __init__(
        self, model: keras.Model, run: Run, preprocessor: Forecasting, validation: Windows
    ) -> None:
        self.network = next(layer for layer in model.layers if isinstance(layer, keras.Model))
        self.calibration = model.get_layer("calibration")
        self._linear = [layer for layer in model.layers if layer.name == "linear"]
        self._run, self._preprocessor, self._validation = run, preprocessor, validation
        self._chunks = list(validation.chunks(_affordable(validation) // 4))
        self._batches = [validation.batch(index) for index in self._chunks]
        pairs = zip(self._chunks, self._batches, strict=True)
        self._targets = np.concatenate([scaled_targets(validation, *pair) for pair in pairs])

    def fit_linear(self, train: Windows) -> None:
        """Fits the linear path, with the penalty that suits the end of the training period."""
        for layer in self._linear:
            [start] = layer.get_weights()
            parts = []
            for index in train.chunks(_affordable(train)):
                batch = train.batch(index)
                at = train.owner(index)[0]
                age = (train.ends[index // train.variables] - train.starts[at]) / np.diff(
                    train.starts
                )[at]
                history = batch.inputs["history"][:, -len(start) :]
                fullness = batch.inputs["observed"].mean(axis=1)
                parts.append((history, scaled_targets(train, index, batch), age, fullness))
            x, y, age, fullness = map(np.concatenate, zip(*parts, strict=True))
            # Unlike the network, this path cannot tell which inputs were filled in.
            full = fullness >= 0.95 * np.median(fullness)
            x, y, late = x[full], y[full] - x[full] @ start, age[full] > np.quantile(age[full], 0.8)
            early = _Regression(x[~late], y[~late])
            errors = [np.nansum(np.abs(y[late] - x[late] @ early.solve(p, 3))) for p in _PENALTIES]
            change = _Regression(x, y).solve(_PENALTIES[np.argmin(errors)], 12)
            layer.set_weights([start + change])

    def validate(self) -> dict[str, float]:
        """Calibrates the model as it stands, and scores it."""
        median, levels = self._preprocessor.median, self._preprocessor.levels
        self.calibration.set_weights([np.zeros(()), np.ones(())])
        outputs = np.concatenate([self._run(batch.inputs) for batch in self._batches])
        if not np.isfinite(outputs).all():
            return {"loss": np.nan}
        middle, distances = outputs[..., median], outputs - outputs[..., median, None]
        real, share, stretch = ~np.isnan(self._targets), 0.0, 1.0
        if real.any():
            for layer in self._linear:
                [kernel] = layer.get_weights()
                linear = [b.inputs["history"][:, -len(kernel) :] @ kernel for b in self._batches]
                towards = np.concatenate(linear) - middle
                share = _best_share((self._targets - middle)[real], towards[real])
                middle = middle + share * towards
            stretch = self._stretch((self._targets - middle)[real], distances[real])
        self.calibration.set_weights([np.array(share), np.array(stretch)])
        outputs = middle[..., None] + stretch * distances
        pieces = np.split(outputs, np.cumsum([len(index) for index in self._chunks])[:-1])
        restored = (b.restored(p, median) for b, p in zip(self._batches, pieces, strict=True))
        scores = self._preprocessor.score(
            self._validation, zip(self._chunks, restored, strict=True)
        )
        # As a share of the last value's error, a gain means the same on any data.
        loss = 2 * pinball((self._targets[..., None] - outputs)[real], levels).sum()
        loss /= max(np.abs(self._targets[real]).sum(), 1e-3 * real.sum(), 1e-3)
        shown = ("mae", "mse_scaled", "naive_mse_scaled", "seasonal_naive_mse_scaled", "coverage")
        return {"loss": float(loss), **{name: scores[name] for name in shown}}

    def _stretch(self, errors: np.ndarray, distances: np.ndarray) -> float:
        """The factor at which the outer quantiles hold their share of the held-out targets."""
        levels = self._preprocessor.levels
        reach = np.where(errors > 0, distances[:, -1], -distances[:, 0])
        # Conformal prediction's allowance for a small sample. Overlapping windows share targets.
        points = len(self._validation) + self._validation.horizon
        level = min(1.0, (levels[-1] - levels[0]) * (1 + 1 / points))
        return float(np.quantile(np.abs(errors) / np.maximum(reach, 1e-6), level))


class _Regression:
    """Ridge regression with Huber's loss, for targets that may be NaN.

    Each round solves with the matrix of the plain problem, which bounds this one's curvature.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x, self.y, self.real = x, np.nan_to_num(y), ~np.isnan(y)
        wide = x.astype(np.float64)
        self.sizes, self.directions = np.linalg.eigh(wide.T @ wide / len(x))

    def solve(self, penalty: float, rounds: int) -> np.ndarray:
        kernel = np.zeros((self.x.shape[1], self.y.shape[1]), np.float32)
        for done in range(rounds if self.real.any() else 0):
            errors = (self.y - self.x @ kernel) * self.real
            limit = np.quantile(np.abs(errors[self.real][::7]), 0.6 if done else 0.99)
            slope = self.x.T @ np.clip(errors, -limit, limit) / len(errors) - penalty * kernel
            turned = self.directions.T @ slope / (self.sizes + penalty)[:, None]
            kernel += (1.5 if done else 1) * self.directions @ turned
        return kernel


def _best_share(errors: np.ndarray, towards: np.ndarray) -> float:
    losses = np.array([np.abs(errors - np.float32(share) * towards).mean() for share in _SHARES])
    good = _SHARES[losses <= losses.min() * (1 + _CLEAR_GAIN)]
    return float(good[np.abs(good - 0.5).argmin()])


def _affordable(windows: Windows) -> int:
    return max(64, min(_MOST_WINDOWS, _MOST_VALUES // (windows.lookback + windows.horizon)))
