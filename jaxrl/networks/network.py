"""A network as an agent uses it: encoder, torso, memory core, head."""

from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.networks.activations import Layer, Tap, find_layers
from jaxrl.networks.cores import IdentityCore
from jaxrl.networks.layers import NoisyDense
from jaxrl.networks.modes import Mode, apply, apply_with_losses, initialize, is_sown_loss, state_of
from jaxrl.networks.moments import Moments
from jaxrl.networks.observations import Encoder, stack_frames
from jaxrl.sharding import varying
from jaxrl.types import PyTree, Rollout, TimeStep


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Weights:
    """A network's state.

    Attributes:
        params: What is trained, under "torso", "core" and "head", and under "auxiliary" or "spr"
            if the agent has such a loss.
        batch_stats: The torso's batch-norm statistics.
        moments: The observation normaliser's.
        head_stats: The head's batch-norm statistics, which only a critic's head may have.
        auxiliary_state: What an auxiliary loss keeps besides parameters, under the same name.
    """

    params: PyTree
    batch_stats: PyTree
    moments: PyTree
    head_stats: PyTree = None
    auxiliary_state: PyTree = None


@register_dataclass
@dataclass(frozen=True)
class Memory:
    """The latest `frame_stack - 1` observations and the core's state, `[B]`; None if unused."""

    frames: PyTree
    core: PyTree


@register_dataclass
@dataclass(frozen=True)
class Inputs:
    """T rows of B sequences: frame stacks, where episodes start, and the core's state before.

    For a core that reads them, `action` holds the action taken before each row.
    """

    stacks: PyTree
    first: Array
    core: PyTree = None
    action: Array | None = None

    def sources(self) -> "Inputs":
        """Without the last row, from which no transition starts."""
        return replace(jax.tree.map(lambda x: x[:-1], replace(self, core=None)), core=self.core)


@dataclass(frozen=True)
class Features:
    """What the head reads, `[T * B, F]`, and what else running the torso and core gave.

    Attributes:
        latent: The torso's output as it came, `[T * B, ...]`.
        core: The core's final state.
        batch_stats: The torso's new state.
        sown_loss: The sum of the losses that the torso sowed.
    """

    rows: Array
    latent: Array
    core: PyTree
    batch_stats: PyTree
    sown_loss: Array | float = 0.0

    def first(self, count: int) -> "Features":
        """Those of the first rows alone."""
        return replace(self, rows=self.rows[:count], latent=self.latent[:count])


def merge_time(tree: PyTree) -> PyTree:
    """`[T, B, ...] -> [T * B, ...]`."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


@dataclass(frozen=True, kw_only=True)
class Network:
    """Three Flax modules run in turn. The head runs apart, so it can read features many times.

    Attributes:
        encoder: Prepares raw observations.
        torso: `[samples, ...] -> [samples, ...]`; its output is flattened.
        core: `(state, features [T, B, F], first [T, B]) -> (state, features)`.
        head: `([samples, F], *arguments) -> anything`.
        dtype: What the layers compute in.
        noise_key: If given, it alone decides the parameter noise.
        core_name: If given, the core's state is this entry of a dict that networks share.
        head_has_stats: The agent trains the head through `read_learning`, so it may use batch norm.
    """

    encoder: Encoder
    torso: nn.Module
    head: nn.Module
    core: Any = field(default_factory=IdentityCore)
    dtype: Any = jnp.float32
    noise_key: Array | None = None
    core_name: str | None = None
    head_has_stats: bool = False

    @property
    def recurrent(self) -> bool:
        """Whether the core has a state, so that learning needs sequences."""
        return bool(jax.tree.leaves(jax.eval_shape(lambda: self.core.initial_memory(1))))

    @property
    def has_memory(self) -> bool:
        """Whether its output depends on earlier rows, by a core or a stack of frames."""
        return self.recurrent or self.encoder.frame_stack > 1

    def init(self, key: Array, *head_args: Any) -> Weights:
        """Fresh weights. `head_args` are examples for one row."""
        torso_key, core_key, head_key = random.split(key, 3)
        moments = self.encoder.empty_moments()
        encoded = self.encoder(moments, self.encoder.zeros(1, self.encoder.frame_stack))
        output, torso = initialize(self.torso, torso_key, encoded)
        memory = varying(self.core.initial_memory(1))
        core_args = memory, output.reshape(1, 1, -1), jnp.ones((1, 1), bool)
        (_, features), core = initialize(self.core, core_key, *core_args)
        _, head = initialize(self.head, head_key, features[0], *head_args)
        head_stats = head.pop("batch_stats", None) if self.head_has_stats else None
        if "batch_stats" in core or "batch_stats" in head:
            raise UsageError("batch norm in a core or head is not supported; move it to the torso")
        if state_of(core) or state_of(head) or any(map(is_sown_loss, [*core, *head])):
            raise UsageError(
                "a core or head cannot sow a loss or keep a collection of its own; "
                "move that to the torso, or give the loss as auxiliary="
            )
        parts = {"torso": torso, "core": core, "head": head}
        return Weights(
            params={name: variables.get("params", {}) for name, variables in parts.items()},
            batch_stats=state_of(torso),
            moments=moments,
            head_stats=head_stats,
        )

    def initial_memory(self, batch: int) -> Memory:
        """The memory of `batch` environments before their first rows."""
        past = self.encoder.frame_stack - 1
        frames = self.encoder.zeros(batch, past) if past else None
        return Memory(frames, self._named(self.core.initial_memory(batch)))

    def _named(self, core: PyTree) -> PyTree:
        return core if self.core_name is None else {self.core_name: core}

    def inputs(self, memory: Memory, rows: TimeStep, action: Array | None = None) -> Inputs:
        """The inputs for the rows, `[T, B]`, that follow `memory`, each after an `action`."""
        size, obs = self.encoder.frame_stack, rows.obs
        if size > 1:
            obs = jax.tree.map(lambda a, b: jnp.concat([a.swapaxes(0, 1), b]), memory.frames, obs)
        stacks = stack_frames(obs, jnp.pad(rows.first, ((size - 1, 0), (0, 0))), size)
        return Inputs(stacks, rows.first, memory.core, action)

    def features(
        self, weights: Weights, inputs: Inputs, mode: Mode, key: Array, mask: Array | None = None
    ) -> Features:
        """Run the torso and core. Batch statistics use only the rows in `mask`, `[T, B]`."""
        output, batch_stats, sown_loss = self._run_torso(weights, inputs, mode, key, mask)
        core, features = self._run_core(weights, inputs, output, mode, key)
        return Features(features, output, core, batch_stats, sown_loss)

    def _run_torso(
        self, weights: Weights, inputs: Inputs, mode: Mode, key: Array, mask: Array | None = None
    ) -> tuple[Array, PyTree, Array | float]:
        encoded = self.encoder(weights.moments, merge_time(inputs.stacks))
        return self.run_torso(weights, encoded, mode, key, merge_time(mask))

    def run_torso(
        self, weights: Weights, encoded: PyTree, mode: Mode, key: Array, mask: Array | None = None
    ) -> tuple[Array, PyTree, Array | float]:
        """Its output for what the encoder gave, `[samples, ...]`, its state and its sown loss."""
        return apply_with_losses(
            self.torso,
            {"params": weights.params["torso"], "batch_stats": weights.batch_stats},
            encoded,
            mode=mode,
            **self._keys(key, 0),
            mask=mask,
            dtype=self.dtype,
        )

    def _run_core(
        self, weights: Weights, inputs: Inputs, output: Array, mode: Mode, key: Array
    ) -> tuple[PyTree, Array]:
        before = inputs.core if self.core_name is None else inputs.core[self.core_name]
        (core, sequences), _ = apply(
            self.core,
            {"params": weights.params["core"]},
            *(varying(before), output.reshape(*inputs.first.shape, -1), inputs.first),
            *([] if inputs.action is None else [inputs.action]),
            mode=mode,
            **self._keys(key, 1),
        )
        return self._named(core), merge_time(sequences)

    def activations(self, weights: Weights, inputs: Inputs, *head_args: Any) -> dict[str, Layer]:
        """The layers of the torso and the head in `EVALUATE` mode, by their path in `params`.

        The entry "features" is what the head reads.
        """
        mode, key = Mode.EVALUATE, random.seed_key(0)

        def forward(tap: Tap) -> Any:
            with tap.layers("torso"):
                output = tap.see(self._run_torso(weights, inputs, mode, key)[0], "after torso")
            with tap.layers("core"):  # Its layers are of interest only as readers of the torso.
                features = self._run_core(weights, inputs, output, mode, key)[1]
            with tap.layers("head"):
                return self.read(weights, features, mode, key, *head_args)

        shape = inputs.first.shape
        features = self.features(weights, inputs, mode, key).rows.reshape(*shape, -1)
        return find_layers(forward, shape) | {"features": Layer(features)}

    def read(self, weights: Weights, features: Array, mode: Mode, key: Array, *args: Any) -> Any:
        """Run the head on `[samples, F]`."""
        return self._run_head(weights, (features, *args), mode, key)[0]

    def project(self, weights: Weights, features: Array, key: Array, *args: Any) -> Array:
        """What the head's first hidden layer makes of features, before its activation.

        Duelling streams are joined. Without such a layer, it is the features themselves.
        """
        outputs = []

        def keep(call: Any, inputs: Any, keywords: Any, context: Any) -> Any:
            output, layer = call(*inputs, **keywords), context.module
            is_dense = (
                isinstance(layer, nn.Dense | NoisyDense) and inputs[:1] and inputs[0] is features
            )
            if is_dense and getattr(layer.parent, "hidden", None):
                outputs.append(output.astype(jnp.float32))
            return output

        with nn.intercept_methods(keep):
            self.read(weights, features, Mode.TARGET, key, *args)
        return jnp.concatenate(outputs, -1) if outputs else features

    def read_learning(
        self, weights: Weights, features: Array, mask: Array, key: Array, *args: Any
    ) -> tuple[Any, PyTree]:
        """`read` in `LEARN` mode, and the head's new statistics, from the samples in `mask`."""
        output, head_stats = self._run_head(weights, (features, *args), Mode.LEARN, key, mask)
        return output, head_stats or None

    def _run_head(
        self, weights: Weights, args: Any, mode: Mode, key: Array, mask: Array | None = None
    ) -> tuple[Any, PyTree]:
        variables = {"params": weights.params["head"], "batch_stats": weights.head_stats or {}}
        keys = self._keys(key, 2)
        return apply(self.head, variables, *args, mode=mode, mask=mask, dtype=self.dtype, **keys)

    def _keys(self, key: Array, part: int) -> dict[str, Any]:
        keys = {"key": key, "noise_key": self.noise_key}
        return {name: random.fold_in(x, part) for name, x in keys.items() if x is not None}

    def step(
        self,
        weights: Weights,
        memory: Memory | None,
        row: TimeStep,
        mode: Mode,
        key: Array,
        action: Array | None = None,
    ) -> tuple[Array, Memory]:
        """The features of one row, `[B, F]`, which `action` led to, and the memory after it."""
        memory = self.initial_memory(len(row.first)) if memory is None else memory
        inputs = self.inputs(memory, *jax.tree.map(lambda x: x[None], (row, action)))
        features = self.features(weights, inputs, mode, key)
        frames = jax.tree.map(lambda x: x[0, :, 1:], inputs.stacks)
        return features.rows, Memory(None if memory.frames is None else frames, features.core)

    def last_features(self, weights: Weights, inputs: Inputs, mode: Mode, key: Array) -> Array:
        """The features of the last of T rows, `[B, F]`. Only a core needs the rows before."""
        if not self.recurrent:
            inputs = jax.tree.map(lambda x: x[-1:], inputs)
        return self.features(weights, inputs, mode, key).rows[-inputs.first.shape[1] :]

    def observe(self, weights: Weights, rollout: Rollout) -> Weights:
        """Add a rollout's observations to the normaliser, each row once."""
        obs = jax.tree.map(lambda x: x[:-1], rollout.timestep.obs)
        moments = self.encoder.update_moments(weights.moments, obs, rollout.valid)
        return replace(weights, moments=moments)

    def primed(self, weights: Weights, rollout: Rollout) -> Weights:
        """`observe`, unless the normaliser has samples already, as weights taken from a run do."""
        moments = jax.tree.map(
            Moments.or_else,
            weights.moments,
            self.observe(weights, rollout).moments,
            is_leaf=lambda part: isinstance(part, Moments),
        )
        return replace(weights, moments=moments)
