"""What an actor-critic does differently for continuous and for discrete actions.

A critic's outputs are `[R, C, N]` for a continuous action that it is given, and `[R, A, C, N]` for
all A discrete actions at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.agents.actor_critic.actors import Actor
from jaxrl.agents.actor_critic.objectives import squared_distance
from jaxrl.agents.q_learning.value_models import Atoms, taken
from jaxrl.cpu import random
from jaxrl.distributions import Categorical
from jaxrl.errors import UsageError
from jaxrl.settings import About, count, share
from jaxrl.spaces import centre_and_radius, is_bounded
from jaxrl.types import EnvSpec, Metrics, PyTree


@dataclass(frozen=True)
class Drawn:
    """Actions in [-1, 1], which stand for the policy's whole distribution, `[draws * R]`."""

    code: Array
    log_prob: Array
    draws: int = 1

    @property
    def entropy(self) -> Array:
        """An estimate of the policy's, `[R]`."""
        return -self.log_prob.reshape(self.draws, -1).mean(0)

    def mean(self, function: Callable[[Array], Array], outputs: Array) -> Array:
        """The policy's average of `function([R, C, N]) -> [R]`."""
        return function(outputs).reshape(self.draws, -1).mean(0)

    def soft(self, pool: Callable[[Array], Atoms], outputs: Array, temperature: Array) -> Atoms:
        """The policy's return, with the pay for its entropy, `[R, M]`."""
        each = pool(outputs).map(lambda values: values - temperature * self.log_prob[:, None])

        def side_by_side(x: Array) -> Array:
            by_draw = x.reshape(self.draws, -1, x.shape[-1])
            return by_draw.swapaxes(0, 1).reshape(by_draw.shape[1], -1)

        probs = None if each.probs is None else side_by_side(each.probs) / self.draws
        return Atoms(side_by_side(each.values), probs)


@dataclass(frozen=True)
class Enumerated:
    """Every discrete action, weighed by its probability. Its methods are those of `Drawn`."""

    policy: Categorical

    @property
    def code(self) -> Array:
        return self.policy.probs

    @property
    def entropy(self) -> Array:
        return self.policy.entropy()

    def mean(self, function: Callable[[Array], Array], outputs: Array) -> Array:
        each = function(outputs.reshape(-1, *outputs.shape[2:])).reshape(outputs.shape[:2])
        return (self.policy.probs * each).sum(1)

    def soft(self, pool: Callable[[Array], Atoms], outputs: Array, temperature: Array) -> Atoms:
        rows, probs = len(outputs), self.policy.probs
        each = pool(outputs.reshape(-1, *outputs.shape[2:]))
        bonus = -temperature * jnp.where(probs > 0, self.policy.log_probs, 0).reshape(-1, 1)
        shares = 1 / each.values.shape[-1] if each.probs is None else each.probs
        mixed = jnp.broadcast_to(probs.reshape(-1, 1) * shares, each.values.shape)
        return Atoms((each.values + bonus).reshape(rows, -1), mixed.reshape(rows, -1))


@dataclass(frozen=True)
class RepeatedNoise:
    """Holds an actor's Gaussian noise for n steps, with `P(n)` in proportion to `1 / n**2`.

    One n serves all environments, and the end of an episode does not cut it short.
    """

    most_steps: int

    def init(self, blank: Array) -> tuple[Array, Array]:
        """The noise, shaped as the actions `blank`, and how many more steps it is held."""
        return jnp.zeros_like(blank), jnp.zeros(len(blank), jnp.int32)

    def __call__(self, key: Array, held: PyTree, choice: Any) -> tuple[Array, PyTree]:
        """An action from a `Gaussian` or a `TanhGaussian`, and what is held after it."""
        (noise, left), (noise_key, length_key) = held, random.split(key)
        logits = -2 * jnp.log(jnp.arange(1, self.most_steps + 1))
        fresh = jax.random.normal(random.fused(noise_key), noise.shape)
        noise = jnp.where(jnp.expand_dims(left > 0, range(1, noise.ndim)), noise, fresh)
        left = jnp.where(left > 0, left - 1, Categorical(logits).sample(length_key))
        moved = replace(choice, mean=choice.mean + jnp.exp(choice.log_std) * noise)
        return moved.mode(), (noise, left)


@dataclass(frozen=True)
class ContinuousActions:
    """Actions in a bounded Box.

    Networks see them scaled to [-1, 1], and entropy is measured there, so the size of the bounds
    changes nothing.

    Attributes:
        centre: Of the action bounds, `[1, *shape]`.
        radius: Half their width.
        entropy_per_element: What a tuned temperature aims at.
        repeated_noise: How exploring holds its noise; None draws it afresh at each step.
        target_draws: How many actions a target averages over.
    """

    actor: Actor
    centre: np.ndarray
    radius: np.ndarray
    entropy_per_element: float = -1.0
    repeated_noise: RepeatedNoise | None = None
    target_draws: int = 1

    @staticmethod
    def of(
        spec: EnvSpec,
        actor: Actor,
        target_entropy: Annotated[
            float, About("The entropy to aim at, for each element of an action in [-1, 1].")
        ] = -1.0,
        noise_repeat: Annotated[
            int, count("The most steps for which one draw of exploration noise is held.", 10**4)
        ] = 1,
        target_draws: int = 1,
    ) -> "ContinuousActions":
        """The actions of a task, which are refused unless they are a bounded Box."""
        space = spec.action_space
        if not isinstance(space, spaces.Box) or space.dtype.kind == "b":
            fix = "use sac or ppo" if isinstance(space, spaces.Discrete) else "use ppo"
            fix = "make them MultiBinary" if isinstance(space, spaces.Box) else fix
            raise UsageError(f"it needs a Box of float actions, but the task's are {space}; {fix}")
        if not is_bounded(space).all():
            raise UsageError(f"it needs bounded actions, but the task's are {space}; use ppo")
        centre, radius = centre_and_radius(space)
        repeated = RepeatedNoise(noise_repeat) if noise_repeat > 1 else None
        return ContinuousActions(
            actor, centre[None], radius[None], target_entropy, repeated, target_draws
        )

    @property
    def has_target(self) -> bool:
        """Whether targets use a target network of the actor. If not, its entropy is logged."""
        return self.actor.has_target

    @property
    def code_size(self) -> int:
        """How many numbers `encode` gives for one action."""
        return math.prod(self.centre.shape)

    def blank(self, batch: int) -> Array:
        """Actions of zeros."""
        return jnp.zeros((batch, *self.centre.shape[1:]))

    def encode(self, action: Array) -> Array:
        """Actions, `[R, ...]`, as networks see them."""
        return (action - self.centre) / self.radius

    def of_taken(self, outputs: Array, action: Array) -> Array:
        """The critics' outputs for the actions taken, `[R, C, N]`."""
        return outputs

    def distribution(self, output: Any, mask: Array | None) -> Any:
        """The policy that an actor's output stands for."""
        return self.actor.distribution(output, self.centre, self.radius)

    def initial_noise(self, batch: int) -> PyTree:
        """What exploring carries from step to step."""
        return self.repeated_noise and self.repeated_noise.init(self.blank(batch))

    def explore(
        self, key: Array, choice: Any, noise: PyTree, warming_up: Array
    ) -> tuple[Array, PyTree]:
        """An action from the policy, or a uniform one while `warming_up`; and the new noise."""
        if self.repeated_noise is None:
            action = choice.sample(key)
        else:
            action, noise = self.repeated_noise(key, noise, choice)
        action = jnp.clip(action, self.centre - self.radius, self.centre + self.radius)
        uniform = jax.random.uniform(random.fused(key), action.shape, minval=-1.0)
        return jnp.where(warming_up, self.centre + self.radius * uniform, action), noise

    def improve(self, output: Any, mask: Array | None, key: Array) -> Drawn:
        """What the actor's loss averages over."""
        return Drawn(*self.actor.improve(output, key))

    def target(self, output: Any, mask: Array | None, key: Array) -> Drawn:
        """What the critics' target averages over."""
        draws = self.target_draws
        output = jax.tree.map(lambda x: jnp.tile(x, (draws, *[1] * (x.ndim - 1))), output)
        return Drawn(*self.actor.target(output, key), draws)

    def unit_distribution(self, output: Any, mask: Array | None) -> Any:
        """`distribution`, over actions in [-1, 1]."""
        return self.actor.distribution(output)

    def values(self, judge: Callable[[Array], Array], value: Any, codes: Any) -> Array:
        """The `value` of what the critics `judge` of encoded actions: `[N, R, ...] -> [R, N]`."""
        clipped = codes.reshape(-1, *codes.shape[2:]).clip(-1.0, 1.0)
        return value(judge(clipped)).reshape(codes.shape[:2]).T  # type: ignore[no-any-return]

    def log_prob(self, output: Any, mask: Array | None, action: Array) -> Array:
        """The log-density that the policy gives to actions, measured in [-1, 1]: `[R]`."""
        each = self.actor.distribution(output).log_prob(self.encode(action))
        return each.reshape(len(action), -1).sum(-1)  # type: ignore[no-any-return]

    def cloning_loss(self, output: Any, mask: Array | None, action: Array) -> Array:
        """How far the policy is from taking these actions, `[R]`: here a squared error."""
        return squared_distance(self.actor.distribution(output).mode(), self.encode(action))

    def target_entropy(self, mask: Array | None) -> Array | float:
        """What a tuned temperature aims at, for each sample."""
        return self.entropy_per_element * self.code_size

    def describe(self, code: Array) -> Metrics:
        """The metrics of a target's actions, each `[R]`."""
        code = code[: len(code) // self.target_draws]
        return {"action_mean": (self.centre + self.radius * code).reshape(len(code), -1).mean(-1)}


@dataclass(frozen=True)
class DiscreteActions:
    """A softmax over the legal actions, averaged over exactly (Christodoulou, 2019).

    Its methods are those of `ContinuousActions`.

    Attributes:
        code_size: The number of actions.
    """

    code_size: int
    target_entropy_share: float
    has_target: bool = False

    @staticmethod
    def of(
        spec: EnvSpec,
        actor: Actor | None,
        target_entropy_share: Annotated[
            float, share("Aim at this share of the entropy of a uniform choice of legal actions.")
        ] = 0.5,
        has_target: bool = False,
    ) -> "DiscreteActions":
        """The actions of a Discrete task, on which a built actor is refused."""
        if actor is not None:
            raise UsageError("an actor draws continuous actions; on Discrete ones leave it out")
        return DiscreteActions(int(spec.action_space.n), target_entropy_share, has_target)  # type: ignore[attr-defined]

    def blank(self, batch: int) -> Array:
        return jnp.zeros(batch, jnp.int32)

    def encode(self, action: Array) -> Array:
        return jax.nn.one_hot(action, self.code_size)

    def of_taken(self, outputs: Array, action: Array) -> Array:
        return taken(outputs, action)

    def distribution(self, output: Array, mask: Array | None) -> Categorical:
        return Categorical(output, mask)

    def initial_noise(self, batch: int) -> None:
        return None

    def explore(
        self, key: Array, choice: Categorical, noise: None, warming_up: Array
    ) -> tuple[Array, None]:
        return replace(choice, logits=jnp.where(warming_up, 0.0, choice.logits)).sample(key), None

    def improve(self, output: Array, mask: Array | None, key: Array) -> Enumerated:
        return Enumerated(Categorical(output, mask))

    def target(self, output: Array, mask: Array | None, key: Array) -> Enumerated:
        return self.improve(output, mask, key)

    def unit_distribution(self, output: Array, mask: Array | None) -> Categorical:
        return Categorical(output, mask)

    def values(self, judge: Callable[[Any], Array], value: Any, codes: None) -> Array:
        """Those of all the actions, `[R, A]`."""
        outputs = judge(None)
        return value(outputs.reshape(-1, *outputs.shape[2:])).reshape(outputs.shape[:2])  # type: ignore[no-any-return]

    def log_prob(self, output: Array, mask: Array | None, action: Array) -> Array:
        return Categorical(output, mask).log_prob(action)

    def cloning_loss(self, output: Array, mask: Array | None, action: Array) -> Array:
        return -self.log_prob(output, mask, action)

    def target_entropy(self, mask: Array | None) -> Array | float:
        legal = self.code_size if mask is None else jnp.maximum(mask.sum(-1), 1)
        return self.target_entropy_share * jnp.log(legal)

    def describe(self, code: Array) -> Metrics:
        return {}


Actions = ContinuousActions | DiscreteActions
