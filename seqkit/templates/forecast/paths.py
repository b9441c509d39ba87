"""The linear path beside the network, and the calibration of both on held-out data."""

from itertools import pairwise

import keras
import numpy as np

from seqkit.data import Run
from seqkit.data.timeseries.forecasting import Forecasting, pinball
from seqkit.data.timeseries.windows import Batch, Windows
from seqkit.templates.forecast.batches import scaled_targets
from seqkit.templates.forecast.layers import Calibration

_LINEAR_REACH = 1536
_PENALTIES = (1e-5, 1e-3, 1e-2, 0.1, 1.0, 10.0)
_MOST_WINDOWS, _MOST_VALUES = 20_000, 20_000_000
_SHARES = np.linspace(0, 1, 11)
# An even blend is the safer guess, so another must beat it by more than this.
_CLEAR_GAIN = 0.005


def side_by_side(members: list[keras.Model]) -> keras.Model:
    """One model that gives each member's quantiles in turn, so that each has its own loss."""
    if len(members) == 1:
        return members[0]
    inputs = _inputs_like(members[0])
    for number, member in enumerate(members):
        member.name = f"member_{number}"
    outputs = keras.layers.Concatenate(dtype="float32")([member(inputs) for member in members])
    return keras.Model(inputs, outputs, name="recurrent")


def join_paths(network: keras.Model, preprocessor: Forecasting, linear: bool) -> keras.Model:
    """A model that averages the network's members, blends in the linear path, and calibrates."""
    inputs = _inputs_like(network)
    shape = preprocessor.horizon, -1, len(preprocessor.levels)
    quantiles = keras.ops.mean(
        keras.layers.Reshape(shape, dtype="float32")(network(inputs)), axis=2
    )
    others = [inputs["observed"]]
    if linear:
        options = {"use_bias": False, "kernel_initializer": "zeros", "dtype": "float32"}
        layer = keras.layers.Dense(preprocessor.horizon, **options, name="linear")
        others.append(layer(inputs["history"][:, -min(preprocessor.lookback, _LINEAR_REACH) :]))
    outputs = Calibration(preprocessor.median, name="calibration")(quantiles, *others)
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
        outputs = self._calibrate(self._batches, self._targets, slice(None))
        if not np.isfinite(outputs).all():
            return {"loss": np.nan}
        pieces = np.split(outputs, np.cumsum([len(index) for index in self._chunks])[:-1])
        restored = (b.restored(p, median) for b, p in zip(self._batches, pieces, strict=True))
        scores = self._preprocessor.score(
            self._validation, zip(self._chunks, restored, strict=True)
        )
        # As a share of the last value's error, a gain means the same on any data.
        real = ~np.isnan(self._targets)
        naive, misses = self._targets[real], (self._targets[..., None] - outputs)[real]
        absolute = 2 * pinball(misses, levels).sum() / max(np.abs(naive).sum(), 1e-3)
        squared = np.linalg.norm(misses[:, median]) / max(float(np.linalg.norm(naive)), 1e-3)
        shown = ("mae", "mse_scaled", "naive_mse_scaled", "seasonal_naive_mse_scaled", "coverage")
        return {"loss": float(absolute + squared) / 2, **{name: scores[name] for name in shown}}

    def calibrate_short_histories(self) -> None:
        """Cuts the held-out windows short, to find how to blend and widen for each length."""
        windows, rng = self._validation, np.random.default_rng(0)
        limits = np.array([*Calibration.SPANS, 0]) * windows.lookback
        for entry, (most, least) in enumerate(pairwise(limits), 1):
            batches, targets = [], []
            for index in windows.chunks(_affordable(windows) // 16):
                spans = np.maximum(1, rng.uniform(least, most, (len(index), 1)).round())
                kept = np.arange(windows.lookback, 0, -1) <= spans
                batches.append(windows.batch(index, np.where(kept, windows.past(index), np.nan)))
                targets.append(scaled_targets(windows, index, batches[-1]))
            self._calibrate(batches, np.concatenate(targets), slice(entry, entry + 1))

    def _calibrate(self, batches: list[Batch], targets: np.ndarray, entries: slice) -> np.ndarray:
        """Fits some entries of the calibration, and returns the quantiles that they give."""
        shares, stretches = (weights.copy() for weights in self.calibration.get_weights())
        self.calibration.set_weights([np.zeros_like(shares), np.ones_like(stretches)])
        outputs = np.concatenate([self._run(batch.inputs) for batch in batches])
        middle, levels = outputs[..., self._preprocessor.median], self._preprocessor.levels
        distances, real = outputs - middle[..., None], ~np.isnan(targets + outputs.sum(axis=-1))
        # A flat window that stays flat is within any interval, so many would ask for no width.
        still = np.concatenate([batch.flat for batch in batches]) & (targets == 0)
        if still[real].sum() < (levels[-1] - levels[0]) * real.sum():
            for layer in self._linear:
                [kernel] = layer.get_weights()
                linear = [batch.inputs["history"][:, -len(kernel) :] @ kernel for batch in batches]
                towards = np.concatenate(linear) - middle
                shares[entries] = _best_share((targets - middle)[real], towards[real])
                middle = middle + shares[entries][0] * towards
            stretches[entries] = self._stretch((targets - middle)[real], distances[real])
        self.calibration.set_weights([shares, stretches])
        return middle[..., None] + stretches[entries][0] * distances

    def _stretch(self, errors: np.ndarray, distances: np.ndarray) -> float:
        """The factor at which the outer quantiles hold their share of the held-out targets."""
        levels = self._preprocessor.levels
        reach = np.where(errors > 0, distances[:, -1], -distances[:, 0])
        # Conformal prediction's allowance for a small sample. Neighbouring errors are much alike.
        horizon = self._validation.horizon
        points = (len(self._validation) + horizon) / np.sqrt(horizon)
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


def _inputs_like(model: keras.Model) -> dict[str, keras.KerasTensor]:
    return {
        name: keras.Input(x.shape[1:], dtype=x.dtype, name=name) for name, x in model.input.items()
    }
