"""One gradient step with any optax optimizer, and the Adam that agents use by default."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu.packing import pack, squared_norm, unpack
from jaxrl.settings import About, count, share
from jaxrl.types import Metrics, PyTree, Step

# Added under square roots, whose slope at 0 would turn a meta-gradient into NaN.
_TINY = 1e-36


@register_dataclass
@dataclass(frozen=True)
class AdamState:
    """The number of steps, and the moving means of the gradient and of its square."""

    count: Array
    mean: PyTree
    square: PyTree


def adam(
    learning_rate: Annotated[float, About("Adam's step size.", at_least=0)] = 1e-3,
    epsilon: Annotated[
        float, About("The number that Adam adds to its denominator.", above=0)
    ] = 1e-8,
    max_grad_norm: Annotated[
        float | None, About("Clip the global norm of the gradient to this.", above=0)
    ] = None,
    weight_decay: Annotated[
        float | None,
        About("The L2 penalty on the weights of layers, but not on their biases.", at_least=0),
    ] = None,
    beta1: Annotated[float, About("Adam's momentum for the networks.", at_least=0, below=1)] = 0.9,
    decoupled_weight_decay: Annotated[
        float | None,
        About(
            "Each update shrinks the weights by this times the learning rate, as in AdamW.",
            at_least=0,
        ),
    ] = None,
) -> optax.GradientTransformation:
    """Adam (Kingma and Ba, 2015), after an L2 penalty on kernels and clipping by global norm.

    `learning_rate` may also be an optax schedule. The decoupled decay is that of Loshchilov and
    Hutter (2019), which Adam's scaling does not touch.
    """
    scaling = optax.scale_by_adam(b1=beta1, eps=epsilon, eps_root=_TINY)

    def init(params: PyTree) -> AdamState:
        return AdamState(*scaling.init(pack(params)))  # type: ignore[misc]

    def update(grads: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, Any]:
        if weight_decay is not None:
            grads = _plus_kernels(grads, weight_decay, params)
        grads = pack(grads)
        if max_grad_norm is not None:
            norm = jnp.sqrt(squared_norm(grads) + _TINY)
            grads = jax.tree.map(
                lambda g: jnp.where(norm < max_grad_norm, g, g / norm * max_grad_norm), grads
            )
        moments = optax.ScaleByAdamState(state.count, state.mean, state.square)
        directions, after = scaling.update(grads, moments)
        rate = learning_rate(state.count) if callable(learning_rate) else learning_rate
        updates = unpack(optax.tree.scale(-rate, directions))
        if decoupled_weight_decay is not None:
            updates = _plus_kernels(updates, -rate * decoupled_weight_decay, params)
        return updates, AdamState(*after)  # type: ignore[misc]

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


def _plus_kernels(tree: PyTree, factor: float, params: PyTree) -> PyTree:
    return jax.tree.map(lambda own, x: own + factor * x if x.ndim > 1 else own, tree, params)


def unchanged(params: PyTree) -> PyTree:
    return params


@dataclass(frozen=True)
class UnitWeights:
    """Gives each unit of a torso and a head incoming weights of length 1. Biases are kept."""

    norms: Annotated[
        bool, About("Also give each norm layer's scale and bias a joint length of sqrt(width).")
    ] = False

    def __call__(self, params: PyTree) -> PyTree:
        return params | {part: self._layers(params[part]) for part in ("torso", "head")}

    def _layers(self, tree: PyTree) -> PyTree:
        if not isinstance(tree, Mapping):
            return tree
        if isinstance(kernel := tree.get("kernel"), Array):
            squares = jnp.sum(kernel**2, range(kernel.ndim - 1), keepdims=True)
            return {**tree, "kernel": kernel * jax.lax.rsqrt(squares + _TINY)}
        if self.norms and isinstance(scale := tree.get("scale"), Array):
            squares = optax.tree.vdot(tree, tree) / scale.size
            return optax.tree.scale(jax.lax.rsqrt(squares + _TINY), tree)
        return {name: self._layers(part) for name, part in tree.items()}


def _share_left(done: Array, *, cosine: bool) -> Array:
    return (1 + jnp.cos(jnp.pi * done)) / 2 if cosine else 1 - done


def decaying(
    rate: float,
    curve: str,
    updates: Annotated[
        int, count("The number of updates over which the learning rate decays.")
    ] = 10**6,
    to: Annotated[
        float, share("The share of the learning rate that is left after its decay.")
    ] = 0.1,
) -> optax.Schedule:
    """A rate that falls, "linear" or "cosine", with an optimizer's steps, whatever the budget."""

    def schedule(steps: Any) -> Array:
        left = _share_left(jnp.minimum(steps / updates, 1.0), cosine=curve == "cosine")
        return rate * (to + (1 - to) * left)

    return schedule


@dataclass(frozen=True)
class Descent:
    """A step's new parameters and optimizer state, the loss's other output, and what it met."""

    params: PyTree
    state: PyTree
    aux: Any
    metrics: Metrics
    grads: PyTree = None


@dataclass(frozen=True)
class Optimizer:
    """An optax optimizer whose updates may shrink to 0 over the run.

    Attributes:
        cosine: They do so along half a cosine, not a line.
        project: Maps the parameters back to those that are allowed, after each step.
    """

    transform: optax.GradientTransformation
    anneal: Annotated[bool, About("Lower the learning rate linearly to 0 over the run.")] = False
    project: Callable[[PyTree], PyTree] = unchanged
    cosine: bool = False

    def init(self, params: PyTree) -> PyTree:
        """The optimizer's state."""
        return self.transform.init(params)

    def descend(
        self, loss: Callable[[PyTree], tuple[Array, Any]], params: PyTree, state: PyTree, step: Step
    ) -> Descent:
        """Take one step down `loss(params) -> (scalar, aux)`."""
        (value, aux), grads = jax.value_and_grad(loss, has_aux=True)(params)
        updates, state = optax.with_extra_args_support(self.transform).update(
            grads, state, params, value=value, grad=grads, value_fn=lambda params: loss(params)[0]
        )
        if self.anneal:
            updates = optax.tree.scale(_share_left(step.fraction, cosine=self.cosine), updates)
        packed = pack(jax.lax.stop_gradient(grads))
        metrics = {"loss": value, "gradient_norm": squared_norm(packed) ** 0.5}
        params = self.project(optax.apply_updates(params, updates))
        return Descent(params, state, aux, metrics, grads)

    def forget(self, state: PyTree, old: PyTree, new: PyTree) -> PyTree:
        """The state, as it is before training for each entry where `new` differs from `old`."""
        changed = jax.tree.map(jnp.not_equal, old, new)
        # An optimizer keeps what it knows of an array under a path that ends in the array's own.
        masks = {
            path: mask
            for tree in (changed, pack(changed))
            for path, mask in jax.tree.leaves_with_path(tree)
        }

        def forgotten(path: tuple[Any, ...], kept: Array, fresh: Array) -> Array:
            ends = (path[start:] for start in range(len(path)))
            mask = next((masks[end] for end in ends if end in masks), None)
            return (
                kept if mask is None or mask.shape != kept.shape else jnp.where(mask, fresh, kept)
            )

        return jax.tree.map_with_path(forgotten, state, self.init(new))
