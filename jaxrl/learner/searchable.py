"""Refusing the tasks that a search would get wrong without a sign of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.distributions import greedy
from jaxrl.errors import UsageError
from jaxrl.learner.instances import reset_envs, step_envs
from jaxrl.learner.playing import RESULTS
from jaxrl.spaces import mask_size
from jaxrl.types import Env, HostEnv, PyTree, TimeStep

_STARTS, _EPISODES, _STEPS = 2048, 64, 32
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
    rows, actions = _trial(env)
    is_playing = np.cumsum(rows.last, 0) - rows.last == 0
    if rows.to_move is not None and not np.isin(rows.to_move[is_playing], (0, 1)).all():
        raise UsageError(f"to_move must be 0 or 1, since {env.spec.name} can have two sides")
    if env.spec.settings.get("hide") or _hides_something(rows, actions, is_playing):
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


def _trial(env: Env) -> tuple[TimeStep, np.ndarray]:
    """The rows and actions of episodes, `[steps, episodes]`, whose starts look alike if any do."""

    def starts(numbers: Array) -> tuple[PyTree, TimeStep]:
        return reset_envs(env, jax.vmap(jax.random.key)(numbers))

    def step(carry: PyTree, liking: Array) -> tuple[PyTree, tuple[TimeStep, Array]]:
        states, row = carry
        keys, action = (
            jax.random.split(jax.random.key(0), _EPISODES),
            greedy(liking, row.action_mask),
        )
        return step_envs(env, keys, states, action), (row, action)

    def play(numbers: Array) -> tuple[TimeStep, Array]:
        shape = _STEPS, _EPISODES, mask_size(env.spec.action_space)
        likings = jax.random.uniform(jax.random.key(1), shape)
        # Half of them move alike, to reach a hidden card. The others may make secret moves.
        likings = likings.at[:, ::2].set(likings[:, :1])
        return jax.lax.scan(step, starts(numbers), likings)[1]

    looks = _labels(_run_now(lambda numbers: starts(numbers)[1].obs, np.arange(_STARTS)))
    commonest = np.lexsort((looks, -np.bincount(looks)[looks]))[: _EPISODES // 2]
    return _run_now(play, np.stack([commonest, commonest], 1).ravel())  # type: ignore[no-any-return]


def _run_now(function: Callable[[Array], PyTree], argument: np.ndarray) -> PyTree:
    """Run it even inside a trace. An arbitrary number stands in for each traced setting."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(argument)

    with jax.core.eval_context():
        run = jax.jit(partial(jax.core.eval_jaxpr, traced.jaxpr, [*map(_untraced, traced.consts)]))
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.device_get(run(argument)))


def _untraced(x: Any) -> Any:
    if not isinstance(x, jax.core.Tracer):
        return x
    zeros = jnp.zeros(x.shape, x.dtype)
    return zeros + 0.37 if jnp.issubdtype(x.dtype, jnp.floating) else zeros


def _labels(tree: PyTree) -> np.ndarray:
    """A number for each entry along the leaves' first axis, the same where entries are equal."""
    numbers: dict[tuple[bytes, ...], int] = {}
    entries = zip(
        *(map(np.ndarray.tobytes, x[:, None]) for x in jax.tree.leaves(tree)), strict=True
    )
    return np.array([numbers.setdefault(entry, len(numbers)) for entry in entries])


def _hides_something(rows: TimeStep, actions: np.ndarray, is_playing: np.ndarray) -> bool:
    """Whether one move has two outcomes from rows that look the same, at the same time."""
    goes_on, shown = is_playing[1:], (rows.obs, rows.action_mask)
    before = jax.tree.map(lambda x: x[:-1][goes_on], (shown, actions))
    after = jax.tree.map(lambda x: x[1:][goes_on], (shown, rows.reward, rows.last))
    causes = _labels((before, goes_on.nonzero()[0]))
    return bool(_labels((causes, after)).max() > causes.max())
