"""A limit on the cost of an episode, held by a Lagrange multiplier (Ray et al., 2019)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.context import Context, WithState
from jaxrl.agents.parts.rewards import Rewards, RewardsOf
from jaxrl.agents.policy_gradient.estimators import GAE, LogRatiosOf, ValuesOf
from jaxrl.errors import UsageError
from jaxrl.settings import About
from jaxrl.types import COST, EnvSpec, PyTree, Rollout


@dataclass(frozen=True, kw_only=True)
class Lagrangian:
    """An estimator whose advantage is `(A_reward - multiplier * A_cost) / (1 + multiplier)`.

    Costs are `info["cost"]`, and have a critic of their own. Both advantages are standardised over
    the rollout, so the unit of cost changes nothing. The multiplier comes from a controller (Stooke
    et al., 2020). Its error `e` is the share by which the undiscounted cost of the episodes that
    ended in the rollout is over the limit, up to 1. Then `I = max(0, I + rate * e)`, and the
    multiplier is `max(0, I + gain * e)`. It stays while no episode ends.
    """

    spec: EnvSpec
    estimator: GAE
    gamma: float
    limit: float
    rate: Annotated[
        float, About("How fast a cost above the limit raises its multiplier.", at_least=0)
    ] = 0.02
    gain: Annotated[
        float, About("How much a cost above the limit adds to its multiplier at once.", at_least=0)
    ] = 8.0
    lags = False
    other_values = (COST,)

    def init_state(self, context: Context) -> PyTree:
        envs = context.batch.valid.shape[1]
        numbers = dict.fromkeys(("episode", "error", "integral"), jnp.zeros(()))
        return numbers | {"running": jnp.zeros(envs), "returns": self._costs.init(envs)}

    @property
    def _costs(self) -> Rewards:
        """The critic learns costs in a unit of its own, so its gradient cannot drown the others."""
        return Rewards(self.gamma, normalize_rewards=True)

    def __call__(
        self,
        previous: None,
        rollout: Rollout,
        rewards_of: RewardsOf,
        values_of: ValuesOf,
        log_ratios_of: LogRatiosOf,
        context: Context,
    ) -> WithState:
        if COST not in (info := rollout.timestep.info or {}):
            raise UsageError(
                f"cost_limit needs the cost of each step, which {self.spec.name} does not report; "
                'give it as info["cost"]'
            )
        costly = replace(rollout, timestep=replace(rollout.timestep, reward=info[COST]))
        state = self._controlled(context.state, costly)
        state["returns"] = self._costs.observe(state["returns"], costly)
        costs_of = partial(self._costs.of, state["returns"])
        paid = self.estimator(None, rollout, rewards_of, values_of, log_ratios_of)
        owed = self.estimator(None, costly, costs_of, partial(values_of, name=COST), log_ratios_of)
        reward, cost = (losses.standardize(x.returns - x.values, x.valid) for x in (paid, owed))
        multiplier = jnp.maximum(state["integral"] + self.gain * state["error"], 0)
        advantages = (reward - multiplier * cost) / (1 + multiplier)
        estimate = replace(paid, advantages=advantages, other_returns={COST: owed.returns})
        return WithState(
            estimate, state, {"cost_return": state["episode"], "cost_multiplier": multiplier}
        )

    def _controlled(self, state: PyTree, costly: Rollout) -> dict[str, Any]:
        """The state after the episodes that end in a rollout whose rewards are costs."""

        def add(running: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            running = jnp.where(row[1], running + row[0], 0.0)
            return running, running

        rows, valid = costly.timestep, costly.valid
        running = jnp.where(rows.first[0], 0.0, state["running"])
        running, sums = jax.lax.scan(add, running, (rows.reward[1:], valid))
        episode = losses.masked_mean(sums, ends := valid & rows.last[1:])
        excess = episode - self.limit
        error = excess / jnp.maximum(jnp.maximum(self.limit, jnp.abs(excess)), 1e-30)
        new = {
            "episode": episode,
            "error": error,
            "integral": jnp.maximum(state["integral"] + self.rate * error, 0),
        }
        held = {name: jnp.where(ends.any(), x, state[name]) for name, x in new.items()}
        return {**state, **held, "running": running}
