"""The values of descriptors, by one network for an empty hand and one for a full hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.deictic_learning.descriptors import EMPTY, Descriptor, Descriptors, Scene
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.optimizer import Descent, Optimizer
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.networks.conv import Conv
from jaxrl.networks.layers import train_keyword
from jaxrl.networks.modes import Mode, apply, initialize, is_sown_loss, state_of
from jaxrl.networks.zoo.patches import score_patches
from jaxrl.settings import About, count
from jaxrl.types import PyTree, Step

_HANDS = "empty", "full"


def learning_levels(estimates: Array, targets: Array) -> Array:
    """The cascade's rule, `[..., levels]`: the first level learns from every target, `[...]`, and
    each later one only from those below the estimate of the level before it."""
    below = targets[..., None] < estimates[..., :-1]
    return jnp.concatenate([jnp.ones_like(estimates[..., :1], bool), below], axis=-1)


class DescriptorCNN(nn.Module):
    """A 3x3 SAME convolution over descriptor and memory, then dense layers.

    The input would hold the patch in its type's channel, zeros in the others, and the memory.
    A convolution is linear, so the zeros are never multiplied and each scene's memory is
    convolved once, not once for every action.
    """

    types: int
    levels: int
    activation: str
    filters: Annotated[int, count("How many filters the convolution has.")] = 32
    hidden: Annotated[
        tuple[int, ...], count("The widths of the dense layers after the convolution.")
    ] = (48,)

    @nn.compact
    def __call__(self, patches: Array, memory: Array, scene: Array) -> Array:
        """`[n, size, size, E], [B, size, size, 3 E], [n] -> [n, types, levels]`."""
        activation, count = getattr(jax.nn, self.activation), len(patches)
        seen = Conv(self.types * self.filters, (3, 3), use_bias=False, name="patch")(patches)
        seen = seen.reshape(count, -1, self.types, self.filters).swapaxes(1, 2)
        remembered = Conv(self.filters, (3, 3), name="memory")(memory)
        x = seen + remembered.reshape(len(memory), 1, -1, self.filters)[scene]
        x = activation(x).reshape(count * self.types, -1)
        for width in self.hidden:
            x = activation(nn.Dense(width)(x))
        return nn.Dense(self.levels)(x).reshape(count, self.types, self.levels)


class DescriptorTorso(nn.Module):
    """Any torso over whole descriptors, `[rows, size, size, (types + 3) E]`, then a dense layer."""

    torso: nn.Module
    types: int
    levels: int

    @nn.compact
    def __call__(self, patches: Array, memory: Array, scene: Array, train: bool) -> Array:
        """As `DescriptorCNN`."""
        count, side = patches.shape[:2]
        channels = jnp.einsum("nijc,tu->ntijuc", patches, jnp.eye(self.types))
        channels = channels.reshape(count * self.types, side, side, -1)
        inputs = jnp.concatenate([channels, memory[scene].repeat(self.types, axis=0)], axis=-1)
        features = self.torso(inputs, **train_keyword(self.torso, train))
        values = nn.Dense(self.levels)(features.reshape(len(inputs), -1))
        return values.reshape(count, self.types, self.levels)


@dataclass(frozen=True, kw_only=True)
class NetworkValues:
    """Gives a descriptor one value for each level of the cascade, by two networks of one shape."""

    descriptors: Descriptors
    module: nn.Module
    encoding: Annotated[
        Literal["one_hot", "numeric"],
        About("Give each block id a channel, or read it as a number."),
    ] = "one_hot"
    optimizer: Optimizer
    loss: Callable[[Array, Array], Array]

    def init(self, key: Array) -> tuple[PyTree, PyTree]:
        """Its parameters, and what else `fit` carries."""
        blank = self.descriptors.nothing(1)
        inputs = self._encode(blank.patch), self._encode(blank.memory), blank.kind
        both = jax.vmap(lambda key: initialize(self.module, key, *inputs)[1])(random.split(key))
        if "batch_stats" in both:
            raise UsageError("deictic scores patches one by one; remove batch norm from the torso")
        if state_of(both) or any(map(is_sown_loss, both)):
            raise UsageError("deictic's torso may hold only parameters, and may not sow a loss")
        params = {
            hand: jax.tree.map(lambda x, index=index: x[index], both["params"])
            for index, hand in enumerate(_HANDS)
        }
        return params, self.optimizer.init(params)

    def everywhere(self, params: PyTree, scene: Scene, where: Array) -> Array:
        """`[B, H, W, types, levels]`. Only the scenes in `where`, `[B]`, need be right."""
        patches, memory = self.descriptors.patches(scene), self._encode(scene.memory)

        @jax.jit  # So that it is traced once for both hands.
        def scores(params: PyTree, where: Array) -> Array:
            def score(patches: Array, index: Array) -> Array:
                return self._run(params, patches, memory, index, Mode.EVALUATE)

            return score_patches(score, patches, EMPTY, where=where)

        full = scene.hand != 0
        return scores(params["empty"], where & ~full) + scores(params["full"], where & full)

    def fit(
        self,
        params: PyTree,
        state: PyTree,
        taken: Descriptor,
        targets: Array,
        batch: Batch,
        key: Array,
        step: Step,
    ) -> Descent:
        """Move toward `targets`, `[B]`. The `aux` is the estimates before, `[B, levels]`."""
        rows, memory = jnp.arange(len(targets)), self._encode(taken.memory)
        # Selecting by a mask keeps scatters out of the gradient.
        chosen = jax.nn.one_hot(taken.kind, self.descriptors.types, dtype=bool)[..., None]

        def loss(params: PyTree) -> tuple[Array, Array]:
            empty, full = (
                self._run(params[hand], taken.patch, memory, rows, Mode.LEARN, key)
                for hand in _HANDS
            )
            estimates = jnp.where((taken.hand != 0)[:, None, None], full, empty)
            estimates = jnp.where(chosen, estimates, 0).sum(1)
            repeated = jnp.repeat(targets, estimates.shape[1])
            each = self.loss(estimates.ravel(), repeated).reshape(estimates.shape)
            each = jnp.where(learning_levels(estimates, targets), each, 0)
            return batch.weighted_mean(each.sum(-1)), estimates

        return self.optimizer.descend(loss, params, state, step)

    def forget(self, state: PyTree, old: PyTree, new: PyTree) -> PyTree:
        """What `fit` carries, once the parameters have been replaced from outside."""
        return self.optimizer.forget(state, old, new)

    def _run(
        self,
        params: PyTree,
        patches: Array,
        memory: Array,
        scene: Array,
        mode: Mode,
        key: Array | None = None,
    ) -> Array:
        inputs = self._encode(patches), memory, scene
        return apply(self.module, {"params": params}, *inputs, mode=mode, key=key)[0]

    def _encode(self, cells: Array) -> Array:
        """`[n, size, size, ...] -> [n, size, size, channels]`, in which 0 stays all zeros."""
        if self.encoding == "one_hot":
            cells = jax.nn.one_hot(
                jnp.where(cells == EMPTY, 0, jnp.where(cells == 0, -1, cells)), self.descriptors.ids
            )
        return cells.reshape(*cells.shape[:3], -1).astype(jnp.float32)
