"""The screened step on JAX: the state travels through the compiled function beside Keras's."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax import numpy as jnp

from seqkit.kernels.backends import steps
from seqkit.kernels.backends.steps import Tensor


class Step(steps.Step):
    maths = jnp
    entry = "stateless_apply"

    def __init__(self, model: keras.Model, screen: steps.Screen) -> None:
        super().__init__(model, screen)
        self._train_step = model.train_step
        layouts = model._get_state_sharding_spec
        with steps.Shadow([model], layouts.__name__, [lambda: (layouts(), None)]):
            self._function = self.compile(self._step)

    def load(self, state: Sequence[np.ndarray]) -> None:
        self._state = [jnp.array(vector) for vector in state]

    def __call__(self, *arguments: Any) -> tuple[Any, dict[str, Any], Sequence[Tensor]]:
        variables, iterator = arguments
        # The state comes out twice, because the next call takes over the memory of one copy.
        (logs, copy), (variables, self._state) = self._function((variables, self._state), iterator)
        return (logs, variables), logs, copy

    def _step(self, both: tuple[Any, list[Tensor]], data: Any) -> tuple[Any, Any]:
        before, self._traced, self._accepted = both[0], list(both[1]), True
        logs, (trained, others, *rest) = self.screened(self._train_step, before, data)
        weights, carried = ({id(v) for v in group} for group in self.watched())
        others = list(others)
        for i, variable in enumerate(self.model.non_trainable_variables):
            if id(variable) in weights:
                others[i] = jnp.where(self._accepted, others[i], before[1][i])
            elif id(variable) in carried:
                others[i] = jnp.where(jnp.isfinite(others[i]), others[i], before[1][i])
        state, self._traced, self._accepted = self._traced, [], True
        return (logs or {}, state), ((trained, others, *rest), state)

    def apply(self, index: int, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        optimizer = self.optimizers[index]

        def screened(optimizer_variables: Any, grads: Any, trainable_variables: Any) -> Any:
            variables = steps.updated_variables(optimizer)
            old = list(trainable_variables), list(optimizer_variables)
            mapping = zip(variables + optimizer.variables, old[0] + old[1], strict=True)
            with keras.StatelessScope(list(mapping)) as scope:
                accepted, grads, self._traced[index] = self.screen(
                    self, optimizer, self._traced[index], list(grads), variables
                )
            self._accepted &= accepted
            slots = [scope.get_current_value(v) for v in optimizer.variables]

            def update() -> Any:
                return tuple(map(list, method(slots, grads, old[0])))

            if steps.skips_by_itself(optimizer):
                return update()
            # A branch, because choosing between old and new values makes XLA copy them all.
            return self.branch(accepted, update, lambda: old)

        return screened(*args, **kwargs)

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if isinstance(condition, jax.core.Tracer):
            return jax.lax.cond(condition, then, otherwise)
        return then() if condition else otherwise()  # Eagerly, `cond` would compile at each step.

    def squares(self, tensors: list[Tensor]) -> Any:
        # XLA's CPU runs a product as one task, and a sum of squares as several.
        return self.scalar(sum(jnp.vdot(t, t, precision="highest") for t in tensors))
