"""Refusing the tasks that a search would get wrong without a sign of it."""

from functools import partial
from typing import Any

import jax
import jax.extend
import numpy as np
from gymnasium.spaces import Discrete
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.errors import UsageError
from jaxrl.learner.hidden_state import trials
from jaxrl.learner.instances import reset_envs, step_envs
from jaxrl.learner.playing import RESULTS
from jaxrl.types import Env, HostEnv

_RANDOM_PRIMITIVES = "random_bits", "random_split", "random_fold_in", "threefry2x32"


def check_fit(agent: Any, env: Any) -> None:
    """Refuse an agent that cannot take a task's turns, or cannot be given its simulator."""
    spec = env.spec
    if spec.turns and not getattr(agent, "takes_turns", False):
        raise UsageError(
            f"{spec.name} is a game of turns, and {agent.name} cannot take turns: it would count "
            "the other side's rewards as its own; use alphazero or muzero"
        )
    if spec.turns and (isinstance(env, HostEnv) or not isinstance(spec.action_space, Discrete)):
        raise UsageError("a game of turns must be written in JAX, and have Discrete actions")
    if spec.turns and (taken := RESULTS.keys() & {*spec.info}):
        raise UsageError(f"a game's info cannot have the name {min(taken)!r}; choose another")
    if getattr(agent, "reads_simulator", False) and (isinstance(env, HostEnv) or spec.players):
        kind = "has players who move at once" if spec.players else "is stepped by Python"
        raise UsageError(
            f"{agent.name} tries its moves in a JAX task, but {spec.name} {kind}; use muzero"
        )


def check_searchable(agent: Any, env: Any) -> None:
    """`check_fit`, and refuse chance and hidden state where a search cannot allow for them.

    That is so in a game of turns, and for an agent that searches the task itself. This plays some
    episodes, so it is called once for a run.
    """
    check_fit(agent, env)
    if not (env.spec.turns or getattr(agent, "reads_simulator", False)):
        return
    advice = "choose a game without" if env.spec.turns else "use muzero or another agent"
    if _has_chance(env):
        raise UsageError(
            f"the steps of {env.spec.name} draw random numbers, and a search would take one "
            f"outcome for certain; {advice}" + " chance" * env.spec.turns
        )
    played = trials(env)
    if env.spec.turns and not all(one.has_two_sides for one in played):
        raise UsageError(f"to_move must be 0 or 1, since {env.spec.name} can have two sides")
    if env.spec.settings.get("hide") or any(one.hides_something for one in played):
        raise UsageError(
            f"{env.spec.name} holds more than its observation shows, such as hidden cards, "
            f"and a search must know the whole state; {advice}" + " them" * env.spec.turns
        )


def _has_chance(env: Env) -> bool:
    """Whether a step reads its key, or draws from one that the state keeps."""
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), 1))
    states, action = jax.eval_shape(partial(reset_envs, env), keys)[0], np.zeros(1, np.int32)
    traced = jax.make_jaxpr(partial(step_envs, env))(keys, states, action).jaxpr
    whole, (reads_key, *_) = dce_jaxpr(traced, [True] * len(traced.outvars))
    return reads_key or _draws(whole)


def _draws(jaxpr: Any) -> bool:
    own = any(one.primitive.name in _RANDOM_PRIMITIVES for one in jaxpr.eqns)
    return own or any(map(_draws, jax.extend.core.subjaxprs(jaxpr)))
