"""Hashes of what would run: programs as JAX lowers them, without names or source locations.

Such a hash sees every optimizer, schedule, wrapper and constant, and is the same in every process.
It can be compared only on one platform, and under the same versions of the libraries.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.envs.players.lineup import joint_task
from jaxrl.fingerprints import digest
from jaxrl.learner.instances import with_simulator
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import Program
from jaxrl.types import Env, PyTree, Step

_SYMBOL = r'@("[^"]*"|[\w.$-]+)'
_FUNCTION = re.compile(rf"^  func\.func \w+ {_SYMBOL}(.*?)^  }}", re.DOTALL | re.MULTILINE)


def lowered_hash(function: Callable[..., PyTree], *arguments: PyTree, python: Any) -> str:
    """The hash of a function's program, for arguments of these shapes.

    Args:
        function: It is traced, but neither compiled nor run.
        *arguments: Arrays, or their shapes.
        python: If the program calls back into Python, this object stands for what it calls.
    """
    text = jax.jit(lambda *xs: jax.tree.leaves(function(*xs))).lower(*arguments).as_text()
    bodies = dict(_FUNCTION.findall(text))

    @functools.cache
    def of_symbol(name: str) -> str:
        """A function is known by its body, since JAX's caches decide which calls share a name."""
        if name not in bodies:
            return name
        return digest(re.sub(_SYMBOL, lambda called: of_symbol(called[1]), bodies[name]))

    assert "main" in bodies, "JAX prints a program in the form that is read here"
    return digest([of_symbol("main"), python if "callback" in text else None])


def training_hash(plan: Plan, program: Program, *, python: Any) -> str:
    """That of `init`, of an iteration, and of acting in training and in an evaluation.

    The seed, the varied floats and the budget are traced, and the metrics are left out, so none of
    them changes it.
    """

    def begin(run: PyTree, iteration: Array, budget: Array, dataset: PyTree) -> PyTree:
        state = program.init((*run, None), dataset)
        learner, policy = plan.learner(state.floats, budget), program.policy(state)
        rollout = learner.blank_rollout(state)
        row = jax.tree.map(lambda x: x[0], rollout.timestep)
        seen = rollout.memory, with_simulator(learner.agent, learner.env, row)
        exploring = learner.act(policy, (iteration, iteration), state.key, *seen)
        greedy = learner.agent.act(state.key, policy, *seen, Step.final(), explore=False)
        from_host = rollout if plan.source.on_host else None
        after = program.iterate(state, iteration, budget, dataset, from_host)
        return replace(after, tally=None, recent=None), exploring, greedy

    run = jax.tree.map(lambda x: x[0], plan.runs)
    return lowered_hash(begin, run, jnp.int32(0), jnp.int32(1), plan.dataset, python=python)


def first_step(env: Env) -> PyTree:
    """What a JAX task gives for a reset and then a step, to be traced."""
    key, space = jax.random.key(0), joint_task(env).spec.action_space
    state, row = env.reset(key)
    action = jnp.zeros(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))
    return row, env.step(key, state, action)


def task_hash(env: Env) -> str:
    """That of a JAX task's `reset` and `step`, with its spaces and its time limit."""
    spec, program = env.spec, lowered_hash(lambda: first_step(env), python=env)
    return digest([program, spec.observation_space, spec.action_space, spec.max_episode_steps])
