"""The graph's elementwise operations on vectors, good to a few units in the last place."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from seqkit.kernels.cpu.assembly import FLOAT, Value

_INT32 = ir.IntType(32)
# Adding this leaves the nearest integer, plus a float's exponent bias, in the low bits.
_ROUNDER = 1.5 * 2**23 + 127
# The first part has so few bits that its product with an exponent is exact.
_LN2_HIGH = math.floor(math.log(2) * 2**12) / 2**12
_LN2_LOW = math.log(2) - _LN2_HIGH
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _exponential_parts(x: Value) -> tuple[Value, Value]:
    """A power of two `scale` and a small `rest`, with `exp(x) = scale * (1 + rest)`."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    power = rounded - _ROUNDER
    reduced = x - power * _LN2_HIGH - power * _LN2_LOW
    scale = (rounded.convert("bitcast", _INT32) << 23).convert("bitcast", FLOAT)
    return scale, reduced * _polynomial(reduced, [1 / math.factorial(n) for n in range(1, 7)])


def _exp(x: Value) -> Value:
    # At these limits the scale is exactly zero, and infinity.
    scale, rest = _exponential_parts(x.at_least(-88.0).at_most(89.0))
    return scale * (rest + 1.0)


def _bounded_expm1(x: Value, limit: float) -> Value:
    scale, rest = _exponential_parts(x.at_least(-limit).at_most(limit))
    return scale * rest + (scale - 1.0)


def _tanh(x: Value) -> Value:
    grown = _bounded_expm1(x + x, 20.0)
    return grown / (grown + 2.0)


def _log(x: Value) -> Value:
    bits = x.convert("bitcast", _INT32)
    power = (bits - _SQRT_HALF_BITS) >> 23
    mantissa = (bits - (power << 23)).convert("bitcast", FLOAT)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 10, 2)])
    result = (x < math.inf).select(power.convert("sitofp", FLOAT) * math.log(2) + series, x)
    return (x > 0.0).select(result, x.equals(0.0).select(x.like(-math.inf), math.nan))


def _softplus(x: Value) -> Value:
    small = _exp(0.0 - x.intrinsic("fabs"))
    # log1p: the quotient undoes the rounding of the sum.
    rounded = (small + 1.0) - 1.0
    log1p = rounded.equals(0.0).select(small, _log(small + 1.0) * (small / rounded))
    return x.at_least(0.0) + log1p


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": lambda a, b: a.intrinsic("maximum", b),
    "greater": lambda a, b: (a > b).select(a.like(1.0), 0.0),
    "greater_equal": lambda a, b: (a >= b).select(a.like(1.0), 0.0),
    "where": lambda condition, a, b: condition.equals(0.0).select(b, a),
    "stop_gradient": lambda x: x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": _exp,
    "expm1": lambda x: (x > 80.0).select(_exp(x), _bounded_expm1(x, 80.0)),
    "log": _log,
    "tanh": _tanh,
    "sigmoid": lambda x: 1.0 / (_exp(0.0 - x) + 1.0),
    "softplus": _softplus,
}
