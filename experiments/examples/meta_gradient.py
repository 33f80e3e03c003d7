"""A meta-gradient in gamma and lambda (Xu et al., 2018), beside finite differences.

A2C takes one update with the given gamma and lambda. The updated policy is then judged on a later
rollout, by a policy-gradient loss whose returns use a fixed gamma.
"""

import jax
import jax.numpy as jnp
import optax

import jaxrl
from jaxrl import losses


def gradients(steps: int = 20_000) -> tuple[jax.Array, jax.Array]:
    """The gradient in (gamma, lambda) after `steps` of training, by `grad` and by differences."""
    env = jaxrl.make_env("CartPole-v1")

    def learner_at(meta: jax.Array) -> jaxrl.PureLearner:
        settings = {"gamma": meta[0], "gae_lambda": meta[1], "optimizer": optax.sgd(0.01)}
        agent = jaxrl.agents.a2c(env.spec, tuned=False, rollout_length=32, **settings)
        return jaxrl.make_learner(agent, env, steps=steps)

    start = jnp.array([0.9, 0.8])
    usual = learner_at(start)
    state, _ = jax.jit(usual.run)(jax.random.key(0))
    _, later = jax.jit(usual.collect)(state, usual.iterations + 1)

    def meta_loss(meta: jax.Array) -> jax.Array:
        learner = learner_at(meta)
        agent, (updated, _) = learner.agent, learner.step(state, learner.iterations)
        rows = jax.tree.map(lambda x: x[:-1], later.timestep)
        choices = jax.vmap(agent.distribution, (None, None, 0))(
            agent.policy(updated.agent), None, rows
        )
        rewards, discounts = later.timestep.reward[1:], 0.99 * later.timestep.discount[1:]
        returns = losses.discounted_returns(rewards, discounts, valid=later.valid)
        each = losses.policy_gradient(
            choices.log_prob(later.action), losses.standardize(returns, later.valid)
        )
        return losses.masked_mean(each, later.valid)

    nudges = 0.01 * jnp.eye(2)
    points = jnp.concatenate([start[None], start + nudges, start - nudges])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(meta_loss)))(points)
    return slopes[0], (values[1:3] - values[3:]) / 0.02


if __name__ == "__main__":
    for name, exact, estimate in zip(("gamma", "lambda"), *gradients(), strict=True):
        print(f"{name}: grad gives {exact:.6f}, and finite differences {estimate:.6f}")
