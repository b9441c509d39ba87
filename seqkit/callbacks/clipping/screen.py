"""What happens to one optimizer's gradients within a step, whatever the rule and the backend."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from seqkit.errors import InputError
from seqkit.kernels.backends.steps import Step, Tensor, skips_by_itself

#: An optimizer may square a gradient up to this norm.
SQUARABLE = 2.0**63
# A dynamic loss scale above this is still finding its level, so its overflows are no alarm.
_LEAST_LOSS_SCALE = 2.0**-14


class Tally(NamedTuple):
    """The head of an optimizer's state. The rule's memory follows it."""

    limit: Any = math.inf
    norm: Any = 0.0
    run: Any = 0.0
    # The rest start again at each epoch.
    mean_norm: Any = 0.0
    updates: Any = 0.0
    clipped: Any = 0.0
    skipped: Any = 0.0


HEAD = len(Tally._fields)


class Gradient(NamedTuple):
    """What a rule sees: the gradient of one update, unscaled and averaged over its batches."""

    values: list[Tensor]
    #: For each sparse gradient, the rows of its variable that `values` holds; otherwise None.
    rows: list[Tensor | None]
    variables: list[Any]
    norm: Any


class Verdict(NamedTuple):
    """What a rule answers."""

    values: list[Tensor]
    clipped: Any
    #: A bound on the size of any entry of `values`.
    largest: Any
    memory: Tensor


#: From the step's arithmetic, the gradient, the limit and the rule's memory.
Rule = Callable[[Step, Gradient, Any, Tensor], Verdict]


def screen(
    rule: Rule,
    schedule: Callable[[Any], Any] | None,
    patience: int,
    step: Step,
    optimizer: Any,
    state: Tensor,
    gradients: list[Tensor],
    variables: list[Any],
) -> tuple[Any, list[Tensor], Tensor]:
    """A `steps.Screen`, once its first three arguments are given."""
    # Variables that float8 layers overwrite with their "gradient" hold scales.
    used = [
        i
        for i, (gradient, variable) in enumerate(zip(gradients, variables, strict=True))
        if gradient is not None and not getattr(variable, "overwrite_with_gradient", False)
    ]
    if not used:
        raise InputError("No variable has a gradient. Does the loss depend on the weights?")
    variables = [variables[i] for i in used]
    tally, memory = Tally(*step.unstack(state[:HEAD])), state[HEAD:]
    loss_scale = optimizer.scale_loss(1.0)
    scaled = skips_by_itself(optimizer) or loss_scale != 1
    batches, due, accumulators = _accumulation(step, optimizer, variables)

    values, rows = map(list, zip(*(step.split(gradients[i]) for i in used), strict=True))
    if scaled:
        loss_scale = step.scalar(loss_scale)
        values = step.scale(values, 1 / loss_scale)
    if accumulators:
        totals = [
            step.widen(ops.add(step.join(value, where, gradients[i]), accumulator.value))
            for value, where, i, accumulator in zip(values, rows, used, accumulators, strict=True)
        ]
        values, rows = step.scale(totals, 1 / batches), [None] * len(used)

    norm = step.norm(values)
    limit = tally.limit if schedule is None else step.scalar(schedule(optimizer.iterations))
    verdict = rule(step, Gradient(values, rows, variables, norm), limit, memory)
    accepted = (norm < math.inf) & (verdict.largest < SQUARABLE)

    if accumulators:
        # The sum is made here, so that it can be clipped; the optimizer adds zero to it.
        clipped = step.scale(verdict.values, batches)
        for accumulator, final, total in zip(accumulators, clipped, totals, strict=True):
            new = ops.cast(step.select(due, final, total), accumulator.dtype)
            accumulator.assign(step.select(accepted, new, accumulator.value))
        values = [ops.zeros_like(total) for total in totals]
    else:
        values = step.scale(verdict.values, loss_scale) if scaled else verdict.values
    alarming: Any = 1.0
    if skips_by_itself(optimizer):
        # It lowers its scale and skips the update only if it sees a value that is not finite.
        values = [values[0] + step.select(accepted, 0.0, math.nan), *values[1:]]
        alarming = step.select(loss_scale < _LEAST_LOSS_SCALE, 1.0, 0.0)
    for i, value, where in zip(used, values, rows, strict=True):
        gradients[i] = step.join(value, where, gradients[i])

    updated = accepted & due if accumulators else accepted
    counted = _counted(step, tally, norm, verdict.clipped, accepted, updated, alarming, patience)
    state = step.stack(counted)
    if memory.shape[0]:
        # A norm of zero, as from a batch that is all padding, would teach a limit of zero.
        memory = step.select(updated & (norm > 0), verdict.memory, memory)
        state = step.maths.concatenate([state, memory])
    return accepted, gradients, state


def _counted(
    step: Step,
    old: Tally,
    norm: Any,
    clipped: Any,
    accepted: Any,
    updated: Any,
    alarming: Any,
    patience: int,
) -> Tally:
    select = step.select
    updates = old.updates + 1
    return Tally(
        limit=old.limit,
        norm=norm,
        # A run that is long enough stays on record, since the host may not see every step.
        run=select(accepted, select(old.run < patience, 0.0, old.run), old.run + alarming),
        mean_norm=select(updated, old.mean_norm + (norm - old.mean_norm) / updates, old.mean_norm),
        updates=select(updated, updates, old.updates),
        clipped=select(updated & clipped, old.clipped + 1, old.clipped),
        skipped=select(accepted, old.skipped, old.skipped + 1),
    )


def _accumulation(step: Step, optimizer: Any, variables: list[Any]) -> tuple[int, Any, list[Any]]:
    """The batches in an update, whether this one is its last, and each variable's sum so far."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    parts = [part for part in getattr(optimizer, "optimizers", [optimizer]) if part.built]
    counts = {part.gradient_accumulation_steps or 1 for part in parts}
    if len(counts) > 1:
        raise InputError(
            f"To be clipped together, the optimizers within {optimizer.name!r} need the same "
            f"gradient_accumulation_steps; got {sorted(counts)}."
        )
    if (batches := counts.pop()) == 1:
        return 1, True, []
    sums = {
        id(variable): total
        for part in parts
        for variable, total in zip(
            part._trainable_variables, part._accumulated_gradients, strict=True
        )
    }
    due = step.scalar((parts[0]._iterations + 1) % batches) == 0
    return batches, due, [sums[id(variable)] for variable in variables]
