"""Supervised learning on arrays, in one compiled scan."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.networks.decay import weight_decay_losses
from jaxrl.networks.modes import Mode, apply, apply_with_losses, collections_of, initialize
from jaxrl.settings import About, check_settings, settings_of
from jaxrl.types import PyTree


@dataclass(frozen=True)
class Fitted:
    """A trained module.

    Attributes:
        module: The module.
        variables: Its "params", and its "batch_stats" if it has any.
        losses: The loss of each step's batch before its update, without weight decay, `[steps]`.
    """

    module: nn.Module
    variables: dict[str, PyTree]
    losses: np.ndarray

    def predict(self, inputs: PyTree, *, batch_size: int = 256) -> PyTree:
        """The outputs, `[N, ...]`, in evaluation mode, for inputs laid out as in `fit`."""
        count = _count_examples(inputs)
        if batch_size < 1:
            raise UsageError(f"batch_size must be at least 1, not {batch_size}")
        batch_size = min(batch_size, count)
        # The last batch wraps round, so that one compiled shape serves all.
        batches = np.resize(np.arange(count), (-(-count // batch_size), batch_size))
        outputs = [self._evaluate(self.variables, _take(inputs, rows)) for rows in batches]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)

    @cached_property
    def _evaluate(self) -> Callable[[PyTree, PyTree], PyTree]:
        def evaluate(variables: PyTree, inputs: PyTree) -> PyTree:
            return apply(self.module, variables, *_arguments(inputs), mode=Mode.EVALUATE)[0]

        return jax.jit(evaluate)


def fit(
    module: nn.Module,
    loss: Callable[[Any, Any], Array],
    inputs: PyTree,
    targets: PyTree,
    *,
    steps: Annotated[int, About(at_least=1)] = 1000,
    batch_size: Annotated[int, About(at_least=1)] = 32,
    learning_rate: Annotated[float | None, About(above=0)] = None,
    optimizer: optax.GradientTransformation | None = None,
    weight_decay: Annotated[float, About(at_least=0)] = 0.0,
    seed: Annotated[int, About(at_least=0)] = 0,
    variables: dict[str, PyTree] | None = None,
) -> Fitted:
    """Train a Flax module on shuffled batches, with dropout and batch norm in training mode.

    Args:
        module: It gets `train=` if its `__call__` has that parameter.
        loss: `loss(outputs, targets)` of a batch; the mean of what it returns is minimised.
        inputs: Arrays `[N, ...]`. A tuple holds the module's positional arguments.
        targets: Arrays `[N, ...]`.
        steps: The number of gradient steps.
        batch_size: Examples in a step, at most N. Each epoch visits every example once.
        learning_rate: Adam's; 1e-3 unless given.
        optimizer: Any optax optimizer, in place of Adam.
        weight_decay: Adds this times `|W|^2 / 2` of every kernel to the loss.
        seed: Decides the initial weights, the batches and the dropout.
        variables: Start from these, not from fresh ones.

    Raises:
        UsageError: A setting or the data's sizes are wrong, or the loss stopped being finite.
    """
    given = {"steps": steps, "batch_size": batch_size, "seed": seed}
    given_floats = {"learning_rate": learning_rate, "weight_decay": weight_decay}
    checked = check_settings(settings_of(fit), given | given_floats, owner="fit")
    steps, batch_size, seed = (checked[name] for name in given)
    if optimizer is not None and learning_rate is not None:
        raise UsageError("give learning_rate or optimizer, not both: an optimizer has its own rate")
    optimizer = optimizer or optax.adam(learning_rate or 1e-3)
    batches = _shuffled_batches(_count_examples((inputs, targets)), steps, batch_size, seed)

    def objective(params: PyTree, others: PyTree, batch: PyTree, key: Array) -> PyTree:
        outputs, state, sown = apply_with_losses(
            module, {**others, "params": params}, *_arguments(batch[0]), mode=Mode.LEARN, key=key
        )
        value = jnp.mean(loss(outputs, batch[1]))
        decay = sum(weight_decay_losses(params, weight_decay).values()) if weight_decay else 0.0
        return value + decay + sown, (value, others | collections_of(state))

    @jax.jit
    def run(variables: PyTree, data: PyTree, batches: Array, key: Array) -> PyTree:
        def step(state: PyTree, rows_and_key: tuple[Array, Array]) -> tuple[PyTree, Array]:
            (params, others, optimizer_state), (rows, key) = state, rows_and_key
            gradient = jax.grad(objective, has_aux=True)
            gradients, (value, others) = gradient(params, others, _take(data, rows), key)
            updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
            return (optax.apply_updates(params, updates), others, optimizer_state), value

        others = dict(variables)
        params = others.pop("params")
        start, keys = (params, others, optimizer.init(params)), jax.random.split(key, steps)
        (params, others, _), losses = jax.lax.scan(step, start, (batches, keys))
        return {"params": params, **others}, losses

    init_key, train_key = jax.random.split(jax.random.key(seed))
    if variables is None:
        example = _arguments(_take(inputs, np.arange(1)))
        variables = jax.jit(lambda *args: initialize(module, *args)[1])(init_key, *example)
    variables, losses = run(variables, (inputs, targets), batches, train_key)
    losses = np.asarray(losses)
    if not np.isfinite(losses).all():
        raise UsageError(
            f"the loss was not finite at step {np.argmin(np.isfinite(losses)) + 1}; "
            "look for NaN or out-of-range targets in the data, or lower the learning rate"
        )
    return Fitted(module, variables, losses)


def _arguments(inputs: PyTree) -> tuple[Any, ...]:
    return inputs if isinstance(inputs, tuple) else (inputs,)


def _take(data: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], data)


def _count_examples(data: PyTree) -> int:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(data)]
    if () in shapes:
        raise UsageError(
            "the data must be arrays with a row for each example, not lists or numbers"
        )
    sizes = sorted({shape[0] for shape in shapes})
    if len(sizes) != 1 or not sizes[0]:
        raise UsageError(f"every array needs the same number of examples, above 0, not {sizes}")
    return sizes[0]


def _shuffled_batches(count: int, steps: int, batch_size: int, seed: int) -> np.ndarray:
    """The rows of each step, `[steps, batch]`: one shuffled epoch after another."""
    rng, batch_size = np.random.default_rng(seed), min(batch_size, count)
    epochs = [rng.permutation(count) for _ in range(-(-steps * batch_size // count))]
    return np.concatenate(epochs)[: steps * batch_size].reshape(steps, batch_size).astype(np.int32)
