"""The screened step on torch: scalars live on the host, where a branch costs nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch

from seqkit.kernels.backends import steps
from seqkit.kernels.backends.steps import Tensor


class Step(steps.Step):
    maths = np

    def __init__(self, model: keras.Model, screen: steps.Screen) -> None:
        super().__init__(model, screen)
        # Any other step may use its gradients again, or give one tensor to two variables.
        stock = getattr(model.train_step, "__func__", None) is keras.Model.train_step
        self._owns_gradients = stock and not model.jit_compile
        if model.jit_compile:
            self._hooks = [torch.compiler.disable(hook) for hook in self._hooks]

    @staticmethod
    def random_state() -> list[np.ndarray]:
        on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return [state.numpy() for state in (torch.get_rng_state(), *on_gpus)]

    @staticmethod
    def set_random_state(state: Sequence[np.ndarray] | int) -> None:
        if isinstance(state, int):
            torch.manual_seed(state)
            return
        on_cpu, *on_gpus = map(torch.tensor, state)
        torch.set_rng_state(on_cpu)
        torch.cuda.set_rng_state_all(on_gpus[: torch.cuda.device_count()])

    def load(self, state: Sequence[np.ndarray]) -> None:
        self._state = list(state)
        # Too slow to look up at each step; the callback loads at each epoch.
        self._weights, self._carried = self.watched()
        self._old = [variable.value.detach().clone() for variable in self._weights + self._carried]

    def __call__(self, *arguments: Any) -> tuple[Any, dict[str, Any], Sequence[Tensor]]:
        logs: dict[str, Any] = {}
        for batch in arguments[0]:
            self._accepted = True
            values = [variable.value.detach() for variable in self._weights + self._carried]
            if values:
                torch._foreach_copy_(self._old, values)
            logs = self.screened(self.plain, [batch]) or {}
            if values:
                self._restore(values)
        return logs, logs, self._state[:]

    def _restore(self, values: list[Tensor]) -> None:
        count = len(self._weights)
        if count and not self._accepted:
            torch._foreach_copy_(values[:count], self._old[:count])
        if self._carried and not math.isfinite(self.squares(values[count:])):
            for new, old in zip(values[count:], self._old[count:], strict=True):
                new.copy_(torch.where(new.isfinite(), new, old))

    def apply(self, index: int, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._apply(index, method, *args, **kwargs)

    def _apply(self, index: int, method: Any, grads: Any, trainable_variables: Any = None) -> None:
        optimizer = self.optimizers[index]
        variables = steps.updated_variables(optimizer, trainable_variables)
        with torch.no_grad(), np.errstate(all="ignore"):
            accepted, grads, self._state[index] = self.screen(
                self, optimizer, self._state[index], list(grads), variables
            )
        self._accepted &= bool(accepted)
        if accepted or steps.skips_by_itself(optimizer):
            method(grads, variables)

    def scalar(self, value: Any) -> Any:
        return np.float32(float(value))

    def stack(self, scalars: Sequence[Any]) -> Tensor:
        return np.array(scalars, np.float32)

    def unstack(self, vector: Tensor) -> list[Any]:
        return list(vector)

    def pick(self, vector: Tensor, place: Any) -> Any:
        return vector[int(place)]

    def select(self, condition: Any, chosen: Any, otherwise: Any) -> Any:
        return chosen if condition else otherwise

    def widen(self, tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.itemsize < 4 else tensor

    def norm(self, tensors: list[Tensor]) -> Any:
        norm = math.sqrt(self.squares(tensors))
        if norm == math.inf:
            norm = math.sqrt(self.squares(self.scale(tensors, steps.SHRINK))) / steps.SHRINK
        return np.float32(norm)

    def squares(self, tensors: list[Tensor]) -> Any:
        flat = [tensor.flatten() for tensor in tensors]
        return sum(torch.stack([row.dot(row) for row in flat]).tolist())

    def scale(self, tensors: list[Tensor], factor: Any) -> list[Tensor]:
        if factor == 1:
            return tensors
        # A number would be made into a tensor again for each of them.
        return list(torch._foreach_mul(tensors, torch.scalar_tensor(float(factor))))

    def rescale(self, tensors: list[Tensor], factor: Any) -> list[Tensor]:
        if factor == 1 or not self._owns_gradients:
            return self.scale(tensors, factor)
        torch._foreach_mul_(tensors, torch.scalar_tensor(float(factor)))
        return tensors

    def clamp(self, tensors: list[Tensor], limit: Any) -> tuple[list[Tensor], Any]:
        limit, clamped = float(limit), []
        for tensor in tensors:
            low, high = tensor.aminmax()
            within = max(-low.item(), high.item()) <= limit
            clamped.append(tensor if within else tensor.clamp(-limit, limit))
        return clamped, any(a is not b for a, b in zip(clamped, tensors, strict=True))

    def unit_norms(self, tensors: list[Tensor], axes: list[tuple[int, ...]]) -> Tensor:
        squares = torch._foreach_mul(tensors, tensors)
        sums = [square.sum(over).ravel() for square, over in zip(squares, axes, strict=True)]
        return np.sqrt(torch.cat(sums).float().cpu().numpy())

    def scale_units(
        self, tensors: list[Tensor], axes: list[tuple[int, ...]], factors: Tensor
    ) -> list[Tensor]:
        shapes = [steps.unit_shape(t.shape, over) for t, over in zip(tensors, axes, strict=True)]
        parts = torch.from_numpy(factors).to(tensors[0].device).split(list(map(math.prod, shapes)))
        return [t * part.view(s) for t, part, s in zip(tensors, parts, shapes, strict=True)]
