"""An actor and a critic behind one interface, whether or not they share a torso."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import flax.linen as nn
from jax import Array

from jaxrl import losses
from jaxrl.cpu import random
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Inputs, Memory, Network, Weights
from jaxrl.settings import About
from jaxrl.types import PyTree, Rollout, TimeStep


class Heads(nn.Module):
    """A policy head, a value head or both on the same features; the outputs come by name."""

    policy: nn.Module | None = None
    value: nn.Module | None = None
    value_name: str = "value"

    def __call__(self, features: Array) -> dict[str, Any]:
        heads = {"policy": self.policy, self.value_name: self.value}
        return {name: head(features) for name, head in heads.items() if head is not None}


@dataclass(frozen=True)
class ScalarValue:
    """A value head's one number, with a squared error. A `Histogram` has the same methods."""

    value_clip: Annotated[
        float | None, About("How far a value may move in the updates on one rollout.", above=0)
    ] = None

    def mean(self, output: Array) -> Array:
        """The value, `[R]`."""
        return output

    def loss(self, output: Array, targets: Array, before: Array) -> Array:
        """`[R]`, given the values `before` the epochs."""
        clip = self.value_clip
        return losses.value_loss(output, targets, old_values=before, clip=clip, stop_gradient=False)


@dataclass(frozen=True)
class Networks:
    """Networks that end in `Heads`. Weights, memories and inputs are tuples, one for each."""

    members: tuple[Network, ...]

    @property
    def has_critic(self) -> bool:
        """Whether there is a "value" output."""
        return any(x.head.value is not None and x.head.value_name == "value" for x in self.members)

    @property
    def names(self) -> list[str]:
        """The first is "actor". Any other is "critic", or "NAME_critic" for another value."""
        critics = (f"{one.head.value_name}_critic" for one in self.members[1:])
        return ["actor", *(name.removeprefix("value_") for name in critics)]

    def by_name(self, of_members: Sequence[Any]) -> dict[str, Any]:
        """Something of each network, under its name."""
        return dict(zip(self.names, of_members, strict=True))

    def with_noise(self, key: Array) -> "Networks":
        """These networks with one draw of parameter noise, whatever key they are run with."""
        return Networks(
            tuple(
                replace(one, noise_key=random.fold_in(key, i)) for i, one in enumerate(self.members)
            )
        )

    def init(self, key: Array) -> tuple[Weights, ...]:
        """Fresh weights."""
        return tuple(one.init(random.fold_in(key, i)) for i, one in enumerate(self.members))

    def initial_memory(self, batch: int) -> tuple[Memory, ...]:
        """The memories of `batch` environments before their first rows."""
        return tuple(network.initial_memory(batch) for network in self.members)

    def inputs(self, rollout: Rollout) -> tuple[Inputs, ...]:
        """The inputs for all T+1 rows of a rollout."""
        pairs = zip(self.members, rollout.memory, strict=True)
        return tuple(network.inputs(memory, rollout.timestep) for network, memory in pairs)

    def step(
        self, weights: tuple[Weights, ...], memory: PyTree, row: TimeStep, mode: Mode, key: Array
    ) -> tuple[dict[str, Any], tuple[Memory, ...]]:
        """The outputs for one row, `[B]`, and the memories after it."""
        outputs: dict[str, Any] = {}
        memories = []
        for index, (network, own) in enumerate(zip(self.members, weights, strict=True)):
            own_key = random.fold_in(key, index)
            features, after = network.step(own, memory and memory[index], row, mode, own_key)
            outputs |= network.read(own, features, mode, own_key)
            memories.append(after)
        return outputs, tuple(memories)

    def unroll(
        self,
        weights: tuple[Weights, ...],
        inputs: tuple[Inputs, ...],
        mode: Mode,
        key: Array,
        mask: Array | None = None,
    ) -> tuple[dict[str, Any], tuple[Weights, ...]]:
        """The outputs for T rows, `[T * B]`, and the weights with their new batch statistics.

        The output "features" is the policy's `Features`, and "sown_loss" what the torsos sowed.
        """
        outputs: dict[str, Any] = {}
        updated = []
        for index, (network, own) in enumerate(zip(self.members, weights, strict=True)):
            own_key = random.fold_in(key, index)
            features = network.features(own, inputs[index], mode, own_key, mask)
            outputs |= network.read(own, features.rows, mode, own_key)
            outputs.setdefault("features", features)
            outputs["sown_loss"] = outputs.get("sown_loss", 0.0) + features.sown_loss
            updated.append(replace(own, batch_stats=features.batch_stats))
        return outputs, tuple(updated)

    def observe(self, weights: tuple[Weights, ...], rollout: Rollout) -> tuple[Weights, ...]:
        """Add a rollout's observations to the normalisers."""
        pairs = zip(self.members, weights, strict=True)
        return tuple(network.observe(own, rollout) for network, own in pairs)
