"""Keras's elementwise operations, in terms of the few that kernels and gradients know."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from seqkit.kernels.graph import Node, Operand, apply, constant
from seqkit.kernels.trace import Unsupported

exp, expm1, log = partial(apply, "exp"), partial(apply, "expm1"), partial(apply, "log")
tanh, sigmoid, sqrt = partial(apply, "tanh"), partial(apply, "sigmoid"), partial(apply, "sqrt")
softplus, maximum = partial(apply, "softplus"), partial(apply, "maximum")
where = partial(apply, "where")


def _minimum(a: Node, b: Node) -> Node:
    return -maximum(-a, -b)


def _clip(x: Node, low: Operand, high: Operand) -> Node:
    return where(x < low, low, where(x > high, high, x))


def _absolute(x: Node) -> Node:
    return x * ((x > 0) - (x < 0))


def _relu(x: Node, slope: float = 0.0, top: float | None = None, threshold: float = 0.0) -> Node:
    rectified = where(x <= threshold, (x - threshold) * slope if slope else 0.0, x)
    return rectified if top is None else where(x >= top, top, rectified)


def _hard_sigmoid(x: Node) -> Node:
    return _relu(x + 3.0, top=6.0) / 6.0


def _elu(x: Node, alpha: float) -> Node:
    return where(x > 0, x, expm1(where(x > 0, 0.0, x)) * alpha)


def _power(x: Node, exponent: Node) -> Node:
    if exponent.op != "constant" or exponent.detail not in (0.5, 1, 2, 3, 4):
        raise Unsupported("its step raises to a power other than 0.5, 1, 2, 3 or 4")
    return sqrt(x) if exponent.detail == 0.5 else math.prod([x] * int(exponent.detail - 1), start=x)


def _gelu(op: Any, x: Node) -> Node:
    if not op.approximate:
        raise Unsupported("its step uses the exact gelu, and only approximate=True has a kernel")
    return x * sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))


#: Each takes the Keras operation, which holds any settings, and then its operands.
ELEMENTWISE: dict[str, Callable[..., Node]] = {
    "Add": lambda op, a, b: a + b,
    "Subtract": lambda op, a, b: a - b,
    "Multiply": lambda op, a, b: a * b,
    "Divide": lambda op, a, b: a / b,
    "TrueDivide": lambda op, a, b: a / b,
    "Negative": lambda op, x: -x,
    "Reciprocal": lambda op, x: 1.0 / x,
    "Absolute": lambda op, x: _absolute(x),
    "Abs": lambda op, x: _absolute(x),
    "Square": lambda op, x: x * x,
    "Power": lambda op, x, exponent: _power(x, exponent),
    "Sqrt": lambda op, x: sqrt(x),
    "Rsqrt": lambda op, x: 1.0 / sqrt(x),
    "Exp": lambda op, x: exp(x),
    "Expm1": lambda op, x: expm1(x),
    "Log": lambda op, x: log(x),
    "Maximum": lambda op, a, b: maximum(a, b),
    "Minimum": lambda op, a, b: _minimum(a, b),
    "Clip": lambda op, x: _clip(x, op.x_min, op.x_max),
    "Greater": lambda op, a, b: a > b,
    "GreaterEqual": lambda op, a, b: a >= b,
    "Less": lambda op, a, b: a < b,
    "LessEqual": lambda op, a, b: a <= b,
    "Where": lambda op, condition, a, b: where(condition, a, b),
    "StopGradient": lambda op, x: apply("stop_gradient", x),
    "ZerosLike": lambda op, x: constant(0, x.width),
    "OnesLike": lambda op, x: constant(1, x.width),
    "Tanh": lambda op, x: tanh(x),
    "Sigmoid": lambda op, x: sigmoid(x),
    "LogSigmoid": lambda op, x: -softplus(-x),
    "Softplus": lambda op, x: softplus(x),
    "Softsign": lambda op, x: x / (_absolute(x) + 1.0),
    "Relu": lambda op, x: _relu(x),
    "ReLU": lambda op, x: _relu(x, op.negative_slope, op.max_value, op.threshold),
    "Relu6": lambda op, x: _relu(x, top=6.0),
    "LeakyRelu": lambda op, x: _relu(x, op.negative_slope),
    "Elu": lambda op, x: _elu(x, op.alpha),
    "Selu": lambda op, x: _elu(x, 1.6732632423543772) * 1.0507009873554805,
    "Silu": lambda op, x: x * sigmoid(x),
    "Gelu": _gelu,
    "HardSigmoid": lambda op, x: _hard_sigmoid(x),
    "HardSilu": lambda op, x: x * _hard_sigmoid(x),
    "HardTanh": lambda op, x: _clip(x, -1.0, 1.0),
}
