"""What every agent must do. Each is compiled once, for all the checks on it."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.learner.program import Program
from jaxrl.learner.trainer import Trainer
from jaxrl.names import AGENTS
from jaxrl.runs.store.schema import filled, named_arrays
from jaxrl.spaces import zero_timestep
from tests.agents.small import plan_of, small
from tests.sample import others_extended

# Switches are spread over the agents, so that each is covered without another compilation.
SETTINGS = {
    "dqn": {"n_step": 3, "prioritized": True, "normalize_observations": True, "frame_stack": 2},
    "qrdqn": {"polyak_rate": 0.1, "risk": "wang:-0.5", "normalize_rewards": True},
    "iqn": {"memory": "gru", "prioritized": True, "shared_fractions": False},
    "mdqn": {"compute_dtype": "bfloat16", "weight_decay": 1e-3},
    "a2c": {"memory": "transformer", "shared_torso": True},
    "ppo": {
        "normalize_observations": True,
        "normalize_rewards": True,
        "value_clip": 0.2,
        "target_kl": 1e-6,
    },
    "td3": {"n_step": 2, "prioritized": True, "memory": "gru", "noise_repeat": 3},
    "c51": {"hindsight": "future", "n_step": 2},
    "crossq": {"renorm_after": 10},
    "r2d2": {"retrace": True, "hl_gauss": True},
    "btr": {"channels": (2,)},
    "droq": {"policy_delay": 2},
    "rlpd": {"policy_delay": 2, "num_critics": 3, "gamma": "linear:0.9:0.99"},
    "mpo": {"target_delay": 3, "action_samples": 3, "spr_scale": 1.0},
    "bbf": {"reset_period_steps": 64, "annealing_steps": 32, "first_n_step": 4, "spr_horizon": 2},
    "mappo": {"memory": "gru", "frame_stack": 2},
    "vdn": {"memory": "gru", "prioritized": True},
    "qmix": {"n_step": 2, "dueling": True},
    "bc": {"memory": "gru", "normalize_observations": True},
    "iql": {"n_step": 2, "normalize_observations": True},
}
OTHER_TASKS = {"btr": "MinAtar/Breakout-v1", "droq": "Probe/MaskedRecall-v0", "c51": "BitFlip-v0"}


class Scrambling:
    """An agent that, if its `scramble` is set, first ruins whatever must not matter."""

    def __init__(self, agent, scramble):
        self._agent, self._scramble = agent, scramble

    def __getattr__(self, name):
        return getattr(self._agent, name)

    def learn(self, key, state, rollout, step):
        rows = rollout.timestep

        def ruin(where, tree):
            def leaf(x):
                mask = jnp.expand_dims(where & (self._scramble > 0), range(2, x.ndim))
                return jnp.where(mask, (1 - x) * (77 if x.dtype.kind == "f" else 1), x)

            return jax.tree.map(leaf, tree)

        reward, discount = ruin(rows.first, (rows.reward, rows.discount))
        # These agents keep in their extras what they need of a last row: its value or its memory.
        needed = self.name in ("pqn", "deictic") or self.settings.get("sequence_length")
        rollout = replace(
            rollout,
            timestep=replace(rows, reward=reward, discount=discount),
            action=ruin(rows.last[:-1], rollout.action),
            extras=rollout.extras if needed else ruin(rows.last[:-1], rollout.extras),
        )
        return self._agent.learn(key, state, rollout, step)


@pytest.mark.parametrize("name", others_extended(AGENTS))
def test_the_contract(name, monkeypatch):
    monkeypatch.setattr("jaxrl.learner.layout.count_cores", lambda: 1)
    env = jaxrl.make_env(OTHER_TASKS[name], max_episode_steps=3) if name in OTHER_TASKS else None
    agent, env = small(name, env, **SETTINGS.get(name, {}))
    plan = replace(
        plan_of(agent, env, seeds=(0, 0, 1), floats={"scramble": (0, 1, 0)}),
        build=lambda floats: (Scrambling(agent, floats["scramble"]), env),
    )
    trainer = Trainer(plan)
    trainer.compile()
    trainer.start()
    first = trainer.snapshot()
    trainer.advance(plan.iterations)
    whole, policies = trainer.snapshot(), trainer.policies()
    chex.assert_trees_all_equal_shapes_and_dtypes(first, whole, trainer.abstract_state())

    report, scrambled, other_seed = trainer.drain()
    assert report.divergence is None
    assert report.updates > 0
    assert report.metrics["gradient_norm"] > 0
    assert report == scrambled != other_seed
    chex.assert_trees_all_equal(*(jax.tree.map(lambda x, i=i: x[i], policies) for i in (0, 1)))

    # Stopping mid-episode, going through named arrays and resuming changes no bit.
    trainer.start()
    trainer.advance(7)
    trainer.resume(filled(trainer.abstract_state(), named_arrays(trainer.snapshot())), 7)
    trainer.advance(plan.iterations)
    chex.assert_trees_all_equal(trainer.snapshot(), whole)
    (chunk,) = trainer.stepper.chunks.values()
    assert chunk._cache_size() == 1

    lane, bounds = jax.tree.map(lambda x: x[:1], first), np.zeros(3, np.int32)
    exported = jax.export.export(chunk, platforms=["cuda", "tpu"])(lane, bounds, None)
    assert exported.platforms == ("cuda", "tpu")

    rows = zero_timestep(plan.source.env.spec, 3)
    if env.spec.players:
        rows = jax.tree.map(lambda x: x[:3], plan.source.agent.rows(rows))
    seen = jax.tree.map(lambda x: x[0], policies), agent.initial_memory(3), rows
    assert name == "bc" or jax.eval_shape(agent.values, *seen).shape[0] == 3
    assert jax.eval_shape(lambda: agent.distribution(*seen).mode()).shape[0] == 3
    if hasattr(agent, "quantiles"):
        assert jax.eval_shape(agent.quantiles, *seen, jnp.ones(5)).shape[::2] == (3, 5)


@pytest.mark.parametrize("name", AGENTS)
def test_every_float_setting_can_be_traced_and_the_settings_build_the_agent_again(name):
    agent, env = small(name)
    build = getattr(jaxrl.agents, name)
    assert build(env.spec, **agent.settings, tuned=False).settings == agent.settings
    floats = {key: [value] for key, value in agent.settings.items() if isinstance(value, float)}
    plan = replace(
        plan_of(agent, env, floats=floats),
        build=lambda varied: (build(env.spec, tuned=False, **{**agent.settings, **varied}), env),
    )
    assert "learning_rate" in floats
    first = {key: np.float32(values[0]) for key, values in floats.items()}
    assert "loss" in jax.eval_shape(Program(plan).init, (np.uint32(0), first, None)).tally.of_agent
