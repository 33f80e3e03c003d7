"""Q-learning over descriptors, from replay and without a target network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass
from jax.typing import ArrayLike

from jaxrl.agents.deictic_learning.descriptors import LOOK, Descriptor, Descriptors, Scene
from jaxrl.agents.deictic_learning.table import TableValues
from jaxrl.agents.deictic_learning.values import NetworkValues
from jaxrl.agents.parts.base import Assembled
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.exploration import Epsilon
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.weights import fitted
from jaxrl.distributions.discrete import Categorical, EpsilonGreedy, greedy
from jaxrl.networks.network import Weights
from jaxrl.replay import ReplayState
from jaxrl.settings import About
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True)
class DeicticState:
    """The value function's parameters, what else its fitting carries, and replay."""

    params: PyTree
    fitting: PyTree
    replay: ReplayState | None


def _on_scenes(hook: Callable[[Array, Rollout], Rollout], key: Array, batch: Rollout) -> Rollout:
    """Run a hook on replayed scenes, which it sees as the task's own observations."""
    scene = batch.timestep.obs
    obs = {"grid": scene.grid, "hand": scene.hand}
    batch = hook(key, replace(batch, timestep=replace(batch.timestep, obs=obs)))
    scene = Scene(**batch.timestep.obs, memory=scene.memory)
    return replace(batch, timestep=replace(batch.timestep, obs=scene))


@dataclass(frozen=True, kw_only=True)
class DeicticQ(Assembled):
    """An `Agent` whose memory is the descriptor of its latest action."""

    descriptors: Descriptors
    value_function: NetworkValues | TableValues
    loop: ReplayLoop
    epsilon: Epsilon
    exploration: Annotated[
        Literal["unique", "uniform"], About("Explore over distinct descriptors, or over actions.")
    ] = "unique"
    is_stochastic: ClassVar = False

    def init(self, key: Array, timestep: TimeStep) -> DeicticState:
        row = replace(timestep, obs=self.descriptors.scene(None, timestep))
        action, length = jnp.zeros_like(row.obs.hand), self.rollout_length
        ring = self.loop.replay.init(row, action, length, extras=row.obs.memory)
        params, fitting = self.value_function.init(key)
        return DeicticState(params, fitting, ring)

    def initial_memory(self, batch: int) -> Descriptor:
        return self.descriptors.nothing(batch)

    def policy(self, state: DeicticState) -> PyTree:
        return state.params

    def weights(self, state: DeicticState) -> dict[str, Weights]:
        return {"q": Weights(params=state.params, batch_stats={}, moments=None)}

    def with_weights(self, state: DeicticState, weights: Mapping[str, Weights]) -> DeicticState:
        params = fitted(self.weights(state), weights)["q"].params
        fitting = self.value_function.forget(state.fitting, state.params, params)
        return replace(state, params=params, fitting=fitting)

    def act(
        self,
        key: Array,
        policy: PyTree,
        memory: Descriptor | None,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
    ) -> tuple[Array, Descriptor, Array]:
        scene, mask = self.descriptors.scene(memory, timestep), timestep.action_mask
        if explore:
            action = self._behaviour(policy, scene, mask, step).sample(key)
        else:
            action = greedy(self._levels(policy, scene)[..., -1], mask)
        return action, self.descriptors.describe(scene, action), scene.memory

    def learn(
        self, key: Array, state: DeicticState, rollout: Rollout, step: Step
    ) -> tuple[DeicticState, Metrics]:
        # The last row's memory is not known yet, and replay does not store that row.
        memory = jnp.concatenate([rollout.extras, rollout.extras[-1:]])
        rows = replace(rollout.timestep, obs=Scene(**rollout.timestep.obs, memory=memory))
        ring = self.loop.add(state.replay, replace(rollout, timestep=rows), step)
        hooks = tuple(partial(_on_scenes, hook) for hook in step.batch_hooks)
        state, step = replace(state, replay=ring), replace(step, batch_hooks=hooks)
        rewards_of = partial(self.rewards.of, None)
        state, metrics = self.loop.run(self._update, key, state, step, rewards_of)
        return state, {**metrics, "epsilon": self._epsilon(step)}

    def _update(
        self, state: DeicticState, batch: Batch, key: Array, step: Step, number: Array
    ) -> tuple[DeicticState, Array, Metrics]:
        source, destination = jax.tree.map(lambda stack: stack[:, 0], batch.stacks())
        goes_on = batch.valid & (batch.discount != 0)
        ahead = self._levels(state.params, destination, goes_on)[..., -1]
        best = jnp.take_along_axis(ahead, greedy(ahead, batch.next_mask)[:, None], -1)[:, 0]
        targets = jnp.where(batch.valid, batch.reward + batch.discount * best, 0)
        taken = self.descriptors.describe(source, batch.action)
        fit = self.value_function.fit(state.params, state.fitting, taken, targets, batch, key, step)
        errors = targets - fit.aux[:, 0]
        metrics = {"q_value": batch.mean(fit.aux[:, -1]), "td_error": batch.mean(jnp.abs(errors))}
        return DeicticState(fit.params, fit.state, None), errors, fit.metrics | metrics

    def distribution(
        self, policy: PyTree, memory: Descriptor | None, timestep: TimeStep
    ) -> Categorical:
        """How it would explore at the end of training."""
        scene = self.descriptors.scene(memory, timestep)
        return self._behaviour(policy, scene, timestep.action_mask, Step.final())

    def values(
        self,
        policy: PyTree,
        memory: Descriptor | None,
        timestep: TimeStep,
        action: Array | None = None,
    ) -> Array:
        """The last level's value of every action, `[B, actions]`, or of `action`, `[B]`."""
        values = self._levels(policy, self.descriptors.scene(memory, timestep))[..., -1]
        return values if action is None else jnp.take_along_axis(values, action[:, None], -1)[:, 0]

    def value_maps(self, policy: PyTree, grid: ArrayLike, cues: Sequence[int] = (0,)) -> Array:
        """The value of every action on a grid, `[H, W]`, with an empty hand and only a cue in mind.

        Returns:
            `[len(cues), types, H, W, levels]`. The cue 0 stands for none seen yet.
        """
        blank, grid = self.descriptors.nothing(len(cues)), jnp.asarray(grid, jnp.int32)
        scene = Scene(
            grid=jnp.broadcast_to(grid, (len(cues), *grid.shape)),
            hand=blank.hand,
            memory=blank.memory.at[..., LOOK].set(jnp.array(cues)[:, None, None]),
        )
        values = self.value_function.everywhere(policy, scene, jnp.ones(len(cues), bool))
        return jnp.moveaxis(values, 3, 1)

    def _levels(self, params: PyTree, scene: Scene, where: Array | None = None) -> Array:
        """`[B, actions, levels]`."""
        where = jnp.ones_like(scene.hand, bool) if where is None else where
        values = jnp.moveaxis(self.value_function.everywhere(params, scene, where), 3, 1)
        return values.reshape(len(values), -1, values.shape[-1])

    def _epsilon(self, step: Step) -> Array:
        return jnp.where(self.loop.warming_up(step), 1.0, self.epsilon.at(step))

    def _behaviour(
        self, params: PyTree, scene: Scene, mask: Array | None, step: Step
    ) -> Categorical:
        """Explore with chance epsilon, else take one of the best actions."""
        best = EpsilonGreedy(self._levels(params, scene)[..., -1], 0.0, mask).probs
        weights = jnp.ones_like(best)
        if self.exploration == "unique":
            weights /= jnp.maximum(self.descriptors.sharing(scene, mask), 1)
        exploring, epsilon = Categorical(jnp.log(weights), mask).probs, self._epsilon(step)
        return Categorical(jnp.log(epsilon * exploring + (1 - epsilon) * best), mask)
