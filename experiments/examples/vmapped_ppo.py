"""All of PPO, evaluation included, as one function under two `vmap`s: learning rates by seeds."""

import jax
import jax.numpy as jnp

import jaxrl

RATES = jnp.array([1e-5, 1e-4, 1e-3, 1e-2])


def scores(seeds: int = 8, steps: int = 100_000) -> jax.Array:
    """The final greedy return on CartPole, `[rates, seeds]`."""
    env = jaxrl.make_env("CartPole-v1")

    def score(key: jax.Array, rate: jax.Array) -> jax.Array:
        agent = jaxrl.agents.ppo(env.spec, learning_rate=rate)
        learner = jaxrl.make_learner(agent, env, steps=steps)
        state, _ = learner.run(key)
        return learner.evaluate(key, state, episodes=32).mean()

    keys = jax.random.split(jax.random.key(0), seeds)
    return jax.jit(jax.vmap(jax.vmap(score, (0, None)), (None, 0)))(keys, RATES)


if __name__ == "__main__":
    for rate, by_seed in zip(RATES, scores(), strict=True):
        print(f"learning rate {rate:.0e}: return {by_seed.mean():.0f} (std {by_seed.std():.0f})")
