"""Maximum a posteriori policy optimisation (Abdolmaleki et al., 2018), as an actor's objective.

An E-step weighs actions of the target policy by their target values. An M-step fits the policy to
them, within a KL divergence of the target policy. Temperatures and multipliers, called duals,
hold both steps to their bounds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import losses
from jaxrl.agents.actor_critic.objectives import ActorPass
from jaxrl.agents.parts.context import Context, WithState
from jaxrl.settings import About, count
from jaxrl.types import PyTree

_LEAST_RAW_DUAL = -18.0


def _bound(of: str) -> About:
    return About(f"The bound on the KL divergence {of}.", above=0)


def _positive(raw: Array) -> Array:
    return jax.nn.softplus(raw) + 1e-8


@dataclass(frozen=True, kw_only=True)
class _Steps:
    e_step_kl: Annotated[float, _bound("of the weights from the target policy")] = 0.1
    dual_learning_rate: Annotated[
        float, About("Adam's step size for MPO's temperature and multipliers.", at_least=0)
    ] = 0.01

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.dual_learning_rate, eps_root=1e-36)

    def _first_state(self, **raw: Any) -> PyTree:
        duals = jax.tree.map(jnp.float32, raw)
        return {"duals": duals, "optimizer": self._optimizer.init(duals)}

    def _steps(
        self,
        actor: ActorPass,
        state: PyTree,
        log_probs: Array,
        scores: Mapping[str, tuple[Array, float]],
        kls: Mapping[str, tuple[Array, float]],
        prior: Array | None = None,
    ) -> WithState:
        """Both steps, and one of Adam for the duals.

        Args:
            actor: The pass.
            state: The duals before it, and their optimizer's state.
            log_probs: What the policy gives to each of N actions, `[R, N]`.
            scores: By temperature, what an E-step weighs the actions by, `[R, N]`, and its bound.
            kls: By multiplier, a divergence from the target policy, `[R, ...]`, and its bound.
            prior: The actions' log-probabilities under the target policy, unless it drew them.
        """

        def constraints(duals: PyTree) -> Array:
            each = (
                losses.kl_constraint_loss(x, duals[k][None], end) for k, (x, end) in kls.items()
            )
            return sum(x.reshape(len(x), -1).sum(-1) for x in each)  # type: ignore[return-value]

        def dual_loss(raw: PyTree) -> Array:
            duals = jax.tree.map(_positive, raw)
            each = (
                losses.mpo_temperature_loss(x, duals[k], end, prior)
                for k, (x, end) in scores.items()
            )
            return actor.batch.mean(sum(each, constraints(duals)))

        grads = jax.lax.stop_gradient(jax.grad(dual_loss)(state["duals"]))
        updates, optimizer = self._optimizer.update(grads, state["optimizer"])
        raw = jax.tree.map(
            lambda x, by: jnp.maximum(x + by, _LEAST_RAW_DUAL), state["duals"], updates
        )
        duals = jax.tree.map(_positive, state["duals"])
        weights = sum(losses.mpo_weights(x, duals[name], prior) for name, (x, _) in scores.items())
        metrics = {name: dual.mean() for name, dual in duals.items()} | {
            name.replace("multiplier", "kl"): actor.batch.mean(x.reshape(len(x), -1).mean(-1))
            for name, (x, _) in kls.items()
        }
        loss = constraints(duals) - (weights * log_probs).sum(-1)
        return WithState(loss, {"duals": raw, "optimizer": optimizer}, metrics)


@dataclass(frozen=True, kw_only=True)
class CategoricalMPO(_Steps):
    """For Discrete actions, all of which are weighed."""

    policy_kl: Annotated[float, _bound("of a softmax policy from its target")] = 0.0025

    def init_state(self, context: Context) -> PyTree:
        return self._first_state(temperature=3.0, multiplier=3.0)

    def __call__(self, actor: ActorPass, context: Context) -> WithState:
        policy, old = actor.policy(), actor.policy(target=True)
        scores = {"temperature": (actor.values(target=True), self.e_step_kl)}
        kls = {"multiplier": (old.kl(policy), self.policy_kl)}
        return self._steps(actor, context.state, policy.log_probs, scores, kls, old.log_probs)


@dataclass(frozen=True, kw_only=True)
class GaussianMPO(_Steps):
    """For continuous actions, whose mean and deviation are fitted apart, element by element.

    A second E-step favours actions within their bounds, and its weights are added.
    """

    action_samples: Annotated[int, count("How many actions are drawn in a state.", 10**4)] = 20
    mean_kl: Annotated[float, _bound("that the mean moves the policy by")] = 0.01
    std_kl: Annotated[float, _bound("that the deviation moves the policy by")] = 1e-6
    penalty_kl: Annotated[float, _bound("of the weights that keep actions in bounds")] = 0.001

    def init_state(self, context: Context) -> PyTree:
        ones = jnp.ones(context.batch.action.shape[2:])
        return self._first_state(
            temperature=10.0,
            penalty_temperature=10.0,
            mean_multiplier=10 * ones,
            std_multiplier=1000 * ones,
        )

    def __call__(self, actor: ActorPass, context: Context) -> WithState:
        policy, old = actor.policy(), actor.policy(target=True)
        actions = old.sample(context.key, sample_shape=(self.action_samples,))
        of_mean, of_std = replace(old, mean=policy.mean), replace(old, log_std=policy.log_std)

        def summed(x: Array) -> Array:
            return x.reshape(*actions.shape[:2], -1).sum(-1).T

        outside = jnp.sqrt(summed(jnp.square(actions - actions.clip(-1.0, 1.0))))
        scores = {
            "temperature": (actor.values(actions, target=True), self.e_step_kl),
            "penalty_temperature": (-outside, self.penalty_kl),
        }
        kls = {
            "mean_multiplier": (old.kl(of_mean), self.mean_kl),
            "std_multiplier": (old.kl(of_std), self.std_kl),
        }
        log_probs = summed(of_mean.log_prob(actions) + of_std.log_prob(actions))
        return self._steps(actor, context.state, log_probs, scores, kls)
