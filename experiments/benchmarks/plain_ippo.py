"""Independent PPO over JaxMARL as one plain compiled loop, which is the peer of `players.py`.

Its players share two tanh networks of 64x64, and each sees a one-hot code of who it is.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jaxmarl
import optax

SIZES = {"num_envs": 16, "rollout_length": 128, "epochs": 4, "minibatches": 4}
GAMMA, TRACE_DECAY, CLIP = 0.99, 0.95, 0.2


class ActorAndCritic(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        def tower(outputs: int) -> jax.Array:
            layers = [nn.Dense(64), nn.tanh, nn.Dense(64), nn.tanh, nn.Dense(outputs)]
            return nn.Sequential(layers)(obs)

        return nn.log_softmax(tower(self.actions)), tower(1)[..., 0]


def _chosen(log_probs: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.take_along_axis(log_probs, action[..., None], -1)[..., 0]


def trainer(task: str, iterations: int) -> Callable[[jax.Array], Any]:
    """A function from a key to the trained parameters, and each iteration's mean reward."""
    env, (envs, length, epochs, minibatches) = jaxmarl.make(task), SIZES.values()
    network = ActorAndCritic(env.action_space(env.agents[0]).n)
    rate = optax.linear_schedule(1e-3, 0.0, iterations * epochs * minibatches)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))

    def stacked(by_name: dict[str, jax.Array]) -> jax.Array:
        return jnp.stack([by_name[name] for name in env.agents], 1)

    def seen(obs: dict[str, jax.Array]) -> jax.Array:
        codes = jnp.tile(jnp.eye(env.num_agents), (envs, 1, 1))
        return jnp.concatenate([stacked(obs), codes], -1)

    def loss(params: Any, batch: Any) -> jax.Array:
        obs, action, old, advantage, target = batch
        log_probs, value = network.apply(params, obs)
        ratio = jnp.exp(_chosen(log_probs, action) - old)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
        entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
        return (0.25 * (value - target) ** 2 - gain - 0.01 * entropy).mean()

    def update(learned: Any, batch: Any) -> Any:
        params, moments = learned
        steps, moments = optimizer.update(jax.grad(loss)(params, batch), moments)
        return (optax.apply_updates(params, steps), moments), None

    def iterate(carry: Any, key: jax.Array) -> Any:
        learned, playing = carry

        def step(playing: Any, key: jax.Array) -> Any:
            (obs, states), keys = playing, jax.random.split(key, envs + 1)
            log_probs, value = network.apply(learned[0], obs)
            action = jax.random.categorical(keys[0], log_probs)
            actions = dict(zip(env.agents, action.T, strict=True))
            after, states, reward, done, _ = jax.vmap(env.step)(keys[1:], states, actions)
            row = obs, action, _chosen(log_probs, action), value, stacked(reward), stacked(done)
            return (seen(after), states), row

        def look_back(later: Any, row: Any) -> Any:
            (advantage, next_value), (value, reward, done) = later, row
            onward = GAMMA * (1 - done) * (next_value + TRACE_DECAY * advantage)
            return (reward + onward - value, value), reward + onward - value

        def epoch(learned: Any, key: jax.Array) -> Any:
            order = jax.random.permutation(key, len(rows[0])).reshape(minibatches, -1)
            return jax.lax.scan(update, learned, [x[order] for x in rows])

        play_key, shuffle_key = jax.random.split(key)
        playing, (obs, action, old, value, reward, done) = jax.lax.scan(
            step, playing, jax.random.split(play_key, length)
        )
        last = network.apply(learned[0], playing[0])[1]
        advantage = jax.lax.scan(look_back, (0 * last, last), (value, reward, done), reverse=True)[
            1
        ]
        rows = [jax.lax.collapse(x, 0, 3) for x in (obs, action, old, advantage, advantage + value)]
        learned, _ = jax.lax.scan(epoch, learned, jax.random.split(shuffle_key, epochs))
        return (learned, playing), reward.mean()

    def train(key: jax.Array) -> Any:
        reset_key, init_key, loop_key = jax.random.split(key, 3)
        obs, states = jax.vmap(env.reset)(jax.random.split(reset_key, envs))
        params = network.init(init_key, seen(obs))
        start = (params, optimizer.init(params)), (seen(obs), states)
        ((params, _), _), rewards = jax.lax.scan(
            iterate, start, jax.random.split(loop_key, iterations)
        )
        return params, rewards

    return train
