"""Random network distillation (Burda et al., 2019): a bonus for observations that are new."""

from dataclasses import replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.addons.wrapper import wrap
from jaxrl.losses import masked_mean
from jaxrl.networks import MLP, Encoder, Moments, QHead, default_torso
from jaxrl.settings import About
from jaxrl.types import Agent, EnvSpec, Metrics, PyTree, Rollout, Step, TimeStep

_OUTPUTS = 64
_MOST_DEVIATIONS = 5.0
_GAMMA = 0.99  # Of the sum of errors whose deviation is the unit of the bonus.


def rnd(
    agent: Agent,
    spec: EnvSpec,
    scale: float = 1.0,
    learning_rate: Annotated[
        float,
        About(
            "The step size of RND's predictor, which sets how fast novelty wears off.", at_least=0
        ),
    ] = 1e-3,
) -> Agent:
    """Pay the error of a network that learns to imitate a frozen random one.

    The bonus is `scale * error(next observation) / std(discounted sum of errors)`. It is computed
    anew for each batch. It joins the task's reward, so it shares the agent's gamma and stops at a
    terminal state; the paper gives it a value head of its own. Logged returns stay the task's.

    Args:
        agent: Any agent.
        spec: The task's spec.
        scale: The weight of the bonus.
        learning_rate: Adam's step size for the imitating network, which steps once a rollout.

    Example:
        >>> agent = jaxrl.addons.rnd(jaxrl.agents.dqn(env.spec), env.spec, scale=1.0)
    """
    encoder, optimizer = Encoder(spec.observation_space), optax.adam(learning_rate, eps_root=1e-36)
    torso = default_torso(encoder.example())
    layers = {"frozen": [torso, QHead(_OUTPUTS)], "imitator": [torso, MLP(), QHead(_OUTPUTS)]}

    def encoded(obs: PyTree) -> PyTree:
        """`[T, B, ...] -> [T * B, ...]`, as floats."""
        stacks = jax.tree.map(lambda x: x.reshape(-1, 1, *x.shape[2:]), obs)
        return jax.tree.map(
            lambda x: x.astype(jnp.float32), encoder(encoder.empty_moments(), stacks)
        )

    def errors(own: PyTree, imitator: PyTree, batch: Rollout) -> Array:
        """The squared error at the destination of each transition, `[T, B]`."""
        obs = encoded(jax.tree.map(lambda x: x[1:], batch.timestep.obs))
        obs = jax.tree.map(lambda x, moments: moments.normalize(x), obs, own["observations"])
        outputs = []
        for name, params in ("frozen", own["frozen"]), ("imitator", imitator):
            x = jax.tree.map(lambda x: x.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), obs)
            for layer, variables in zip(layers[name], params, strict=True):
                x = layer.apply(variables, x)
            outputs.append(x)
        each = jnp.square(outputs[0] - outputs[1]).mean(-1)
        return jnp.where(batch.valid, each.reshape(batch.valid.shape), 0.0)

    def bonus(own: PyTree, errors: Array) -> Array:
        sums = own["sums"]
        # The deviation of a few sums may be near 0, and is at least of the size of one error.
        unit = jnp.sqrt(jnp.maximum(sums.variance, jnp.square((1 - _GAMMA) * sums.mean)) + 1e-16)
        return jnp.where(sums.count > 1, scale * errors / unit, 0.0)

    def init(key: Array, state: PyTree, timestep: TimeStep) -> tuple[PyTree, PyTree]:
        obs = encoded(jax.tree.map(lambda x: x[None], timestep.obs))
        own: dict[str, Any] = {"frozen": [], "imitator": []}
        for name, modules in layers.items():
            x = obs
            for layer in modules:
                key, layer_key = jax.random.split(key)
                x, variables = layer.init_with_output(layer_key, x)
                own[name].append(variables)
        return state, own | {
            "optimizer": optimizer.init(own["imitator"]),
            "observations": jax.tree.map(lambda x: Moments.empty(x.shape[1:]), obs),
            "running": jnp.zeros(len(timestep.first)),
            "sums": Moments.empty(),
        }

    def on_batch(key: Array, own: PyTree, batch: Rollout) -> Rollout:
        added = jnp.pad(bonus(own, errors(own, own["imitator"], batch)), ((1, 0), (0, 0)))
        return replace(
            batch, timestep=replace(batch.timestep, reward=batch.timestep.reward + added)
        )

    def learn(
        key: Array, state: PyTree, own: PyTree, rollout: Rollout, step: Step
    ) -> tuple[PyTree, PyTree, Metrics]:
        state, metrics = agent.learn(key, state, rollout, step)
        valid, obs = rollout.valid, encoded(jax.tree.map(lambda x: x[1:], rollout.timestep.obs))
        seen = jax.tree.map(lambda x, old: old.update(x, valid.ravel()), obs, own["observations"])
        own = own | {"observations": seen}

        def loss(imitator: PyTree) -> tuple[Array, Array]:
            each = errors(own, imitator, rollout)
            return masked_mean(each, valid), each

        def accumulate(running: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            running = jnp.where(row[1], _GAMMA * running + row[0], running)
            return running, running

        (error, each), grads = jax.value_and_grad(loss, has_aux=True)(own["imitator"])
        updates, own["optimizer"] = optimizer.update(grads, own["optimizer"])
        own["imitator"] = optax.apply_updates(own["imitator"], updates)
        own["running"], sums = jax.lax.scan(accumulate, own["running"], (each, valid))
        own["sums"] = own["sums"].update(sums, valid)
        return state, own, metrics | {"rnd_loss": error, "rnd_bonus": bonus(own, error)}

    return wrap(agent, "rnd", init=init, learn=learn, on_batch=on_batch)
