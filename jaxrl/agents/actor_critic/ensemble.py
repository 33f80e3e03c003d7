"""Several critics as one head."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.loops import map_members
from jaxrl.networks.layers import train_keyword
from jaxrl.types import PyTree

_STREAMS = "dropout", "noise", "augment"


class Ensemble(nn.Module):
    """C critics of N outputs, each its own `layers` on the features joined with the action.

    With `num_actions`, they read no action, and give the outputs of every one: `[R, A, C, N]`.
    With `together` they run as one batched product, whose layers cannot be watched from outside.
    A `scale` multiplies their outputs.
    """

    layers: nn.Module
    critics: int
    outputs: int
    num_actions: int | None = None
    together: bool = False
    scale: float | None = None

    @nn.compact
    def __call__(
        self, features: Array, action: Array, subset: Array | None = None, train: bool = False
    ) -> Array:
        """With a `subset`, `[M]`, only those critics answer."""
        inputs = self.inputs(features, action)
        if self.together and not self.is_initializing():
            outputs = self._together(inputs, subset, train)
        else:
            own = (self.member(index, self) for index in range(self.critics))
            outputs = [self.run(inputs, train, *layers) for layers in own]
        stacked = jnp.stack([own.reshape(len(features), *self._shape) for own in outputs], axis=-2)
        return stacked if subset is None or len(outputs) < self.critics else stacked[..., subset, :]

    @nn.compact
    def first(self, inputs: Any, train: bool) -> Any:
        """The outputs of the first critic, which any other's variables can be put into."""
        return self.run(inputs, train, *self.member(0, self))

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.num_actions, self.outputs) if self.num_actions else (self.outputs,)

    @nn.nowrap
    def inputs(self, features: Array, action: Array) -> Any:
        """What each critic is run on."""
        return features if self.num_actions else (features, action)

    @nn.nowrap
    def member(self, index: int, parent: nn.Module | None) -> tuple[nn.Module, ...]:
        """The modules of one critic."""
        last = nn.Dense(math.prod(self._shape), name=f"output_{index}", parent=parent)
        return self.layers.copy(name=f"layers_{index}", parent=parent), last

    @nn.nowrap
    def run(self, inputs: Any, train: bool, *modules: Any) -> Any:
        """The outputs of the critic with these modules."""
        outputs = modules[1](modules[0](inputs, train))
        return outputs if self.scale is None else self.scale * outputs

    @nn.nowrap
    def _together(self, inputs: Any, subset: Array | None, train: bool) -> list[Array]:
        names = [[str(one.name) for one in self.member(i, None)] for i in range(self.critics)]
        kinds = [kind for kind in ("params", "batch_stats") if self.variables.get(kind)]
        updates = "batch_stats" in kinds and self.is_mutable_collection("batch_stats")

        alone = self.copy(parent=None)

        def as_first(member: tuple[PyTree, PyTree]) -> Any:
            mutable = ["batch_stats"] * updates
            return alone.apply(
                member[0], inputs, train, rngs=member[1], mutable=mutable, method="first"
            )

        def variables_of(index: int) -> PyTree:
            pairs = list(zip(names[0], names[index], strict=True))
            return {
                kind: {first: self.variables[kind].get(own, {}) for first, own in pairs}
                for kind in kinds
            }

        members = list(map(variables_of, range(self.critics)))
        if subset is not None and len(subset) < self.critics:
            stacked = jax.tree.map(lambda *x: jnp.stack(x), *members)
            members = [jax.tree.map(lambda x, i=i: x[i], stacked) for i in subset]
        streams = [name for name in _STREAMS if self.has_rng(name)]
        keyed = [(one, {name: self.make_rng(name) for name in streams}) for one in members]
        results = map_members(as_first, keyed)
        for own, (_, changed) in zip(names, results, strict=False):
            for first, name in zip(names[0], own, strict=True):
                if updates and changed["batch_stats"][first]:
                    self.put_variable("batch_stats", name, changed["batch_stats"][first])
        return [output for output, _ in results]


class OwnEnsemble(Ensemble):
    """Each critic is the user's module, from an observation and an action to `[R, N]` or `[R]`.

    A Discrete action is one-hot, and the module is run on each in turn.

    Attributes:
        example: The shapes and dtypes of an observation, which `Flattened` has made into the
            features. If it is None, the module gets the features.
    """

    example: Any = None

    @nn.nowrap
    def inputs(self, features: Array, action: Array) -> Any:
        if self.num_actions:
            action = jnp.tile(jnp.eye(self.num_actions), (len(features), 1))
            features = jnp.repeat(features, self.num_actions, 0)
        if self.example is None:
            return features, action
        leaves, structure = self.example
        parts = jnp.split(features, np.cumsum([leaf.size for leaf in leaves])[:-1], -1)
        obs = (
            x.reshape(-1, *like.shape).astype(like.dtype)
            for x, like in zip(parts, leaves, strict=True)
        )
        return structure.unflatten(obs), action

    @nn.nowrap
    def member(self, index: int, parent: nn.Module | None) -> tuple[nn.Module, ...]:
        return (self.layers.copy(name=f"critic_{index}", parent=parent),)

    @nn.nowrap
    def run(self, inputs: Any, train: bool, *modules: Any) -> Any:
        outputs, rows = modules[0](*inputs, **train_keyword(modules[0], train)), len(inputs[1])
        if jnp.shape(outputs) not in [(rows, self.outputs), *[(rows,)] * (self.outputs == 1)]:
            raise UsageError(
                f"critic_network gave shape {jnp.shape(outputs)} for {rows} samples; return "
                f"{self.outputs} output(s) for each, shape ({rows}, {self.outputs})"
            )
        return outputs


class Flattened(nn.Module):
    """A torso that only puts the leaves of an observation side by side, for an `OwnEnsemble`."""

    def __call__(self, obs: PyTree) -> Array:
        leaves = [x.astype(jnp.float32).reshape(len(x), -1) for x in jax.tree.leaves(obs)]
        return jnp.concatenate(leaves, -1)
