"""Self-play over mctx and pgx as one plain compiled loop, which is the peer of `search.py`."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import mctx
import optax
import pgx
from pgx.experimental import auto_reset


class PolicyAndValue(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = obs.reshape(len(obs), -1).astype(jnp.float32)
        for _ in range(2):
            x = nn.relu(nn.LayerNorm()(nn.Dense(256)(x)))
        return nn.Dense(self.actions)(x), nn.Dense(1)(x)[:, 0]


def trainer(settings: dict[str, Any]) -> Callable[[jax.Array], Any]:
    """A function from a key to the trained parameters. It keeps no replay and no metrics."""
    game, envs = pgx.make(settings["env"].removeprefix("Pgx/")), settings["num_envs"]
    network, optimizer = PolicyAndValue(game.num_actions), optax.adam(1e-3)
    length = settings["rollout_length"]

    def expand(params: Any, key: jax.Array, action: jax.Array, before: Any) -> Any:
        after = jax.vmap(game.step)(before, action)
        logits, value = network.apply(params, after.observation)
        step = mctx.RecurrentFnOutput(
            reward=after.rewards[jnp.arange(envs), before.current_player],
            discount=jnp.where(after.terminated, 0.0, -1.0),
            prior_logits=jnp.where(after.legal_action_mask, logits, -1e9),
            value=value,
        )
        return step, after

    def loss(params: Any, obs: jax.Array, probs: jax.Array, target: jax.Array) -> jax.Array:
        logits, value = network.apply(params, obs)
        return (optax.softmax_cross_entropy(logits, probs) + (value - target) ** 2).mean()

    def iterate(carry: Any, key: jax.Array) -> Any:
        (params, _), states = carry

        def move(states: Any, key: jax.Array) -> Any:
            keys = jax.random.split(key, envs + 1)
            logits, value = network.apply(params, states.observation)
            root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=states)
            found = mctx.gumbel_muzero_policy(
                params, keys[0], root, expand, settings["simulations"], ~states.legal_action_mask
            )
            after = jax.vmap(auto_reset(game.step, game.init))(states, found.action, keys[1:])
            target = found.search_tree.summary().value
            return after, (states.observation, found.action_weights, target)

        def update(learned: Any, index: jax.Array) -> Any:
            batch = [jax.lax.collapse(x, 0, 2)[index] for x in rows]
            steps, moments = optimizer.update(jax.grad(loss)(learned[0], *batch), learned[1])
            return (optax.apply_updates(learned[0], steps), moments), None

        play_key, sample_key = jax.random.split(key)
        states, rows = jax.lax.scan(move, states, jax.random.split(play_key, length))
        shape = settings["updates_per_rollout"], settings["batch_size"]
        indices = jax.random.randint(sample_key, shape, 0, length * envs)
        return (jax.lax.scan(update, carry[0], indices)[0], states), None

    def train(key: jax.Array) -> Any:
        reset_key, init_key, loop_key = jax.random.split(key, 3)
        states = jax.vmap(game.init)(jax.random.split(reset_key, envs))
        params = network.init(init_key, states.observation)
        keys = jax.random.split(loop_key, settings["steps"] // (length * envs))
        return jax.lax.scan(iterate, ((params, optimizer.init(params)), states), keys)[0][0][0]

    return train
