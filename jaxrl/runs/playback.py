"""A stored policy at play: its score, and a film of one episode."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from jaxrl.envs.host.as_gymnasium import AsGymnasium
from jaxrl.envs.host.instances import GymnasiumBatch
from jaxrl.envs.players.lineup import joint_task
from jaxrl.errors import UsageError
from jaxrl.learner.evaluator import Evaluator
from jaxrl.learner.keys import without_keys
from jaxrl.learner.plan import Plan
from jaxrl.learner.playing import (
    Opponent,
    Scores,
    check_opponent,
    final_choice,
    most_steps,
    play_on_host,
)
from jaxrl.learner.pure import MOST_ITERATIONS
from jaxrl.learner.searchable import check_searchable
from jaxrl.runs.policy import Policy
from jaxrl.runs.store.files import replacing
from jaxrl.types import HostEnv, TimeStep, has_memory, is_stochastic

_MOST_FRAMES = 1000
_FRAME_MILLISECONDS = 40


def evaluate(
    policy: Policy,
    env: Any,
    *,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    num_envs: int = 1,
    sample: bool = False,
    opponent: Opponent | None = None,
) -> Scores:
    """With a run's own seed, the episodes of its `eval_return`, or of its `sampled_return`.

    In a game of turns it plays the `opponent`, as in `play_in_jax`.
    """
    check_opponent(env.spec, opponent)
    check_searchable(policy.agent, env)
    if sample and not (is_stochastic(policy.agent) or env.spec.turns):
        raise UsageError(
            f"{policy.agent.name} learns no distribution to sample; leave out --sample"
        )
    plan = Plan(
        build=lambda _: (policy.agent, env),
        seeds=[seed],
        steps=min(episodes * most_steps(env.spec, max_steps), MOST_ITERATIONS),
        num_envs=num_envs,
        env_workers=None,
    )
    parameters = jax.tree.map(lambda x: np.asarray(x)[None], without_keys(policy.parameters))
    evaluator = Evaluator(plan, episodes=episodes, max_steps=max_steps, opponent=opponent)
    return evaluator(parameters, sample=sample)[0]


def as_opponent(policy: Policy) -> Opponent:
    """A policy as the other side of a game. It searches, with the noise that varies its games."""

    def move(key: jax.Array, row: TimeStep) -> jax.Array:
        memory = policy.agent.initial_memory(len(row.first))
        return final_choice(policy.agent, key, policy.parameters, memory, row, True)[0]

    if has_memory(policy.agent):
        raise UsageError("an opponent cannot have memory; evaluate it against the other instead")
    return move


def one_instance(env: Any, seed: int, *, render: bool = False) -> Any:
    """A `HostBatch` of one instance of any task."""
    if isinstance(env, HostEnv):
        return env.open([seed], **({"render": True} if render else {}))
    if render and not hasattr(env, "render"):
        raise UsageError(f"{env.spec.name} has no render method, so it gives no pictures")
    return GymnasiumBatch(env.spec, [AsGymnasium(env, "rgb_array" if render else None)], [seed])


def first_of(rows: TimeStep) -> TimeStep:
    """A batch's first instance."""
    return jax.tree.map(lambda x: x[0], rows)


def greedy_actions(policy: Policy, rows: TimeStep, memory: Any) -> tuple[Any, Any]:
    """A policy's actions on a batch of rows, and its next memory."""
    seen = {"first": rows.first, "reward": rows.reward, "action_mask": rows.action_mask}
    return policy.act_batch(rows.obs, memory, **seen)


def _frames(policy: Policy, env: Any, seed: int) -> Iterator[Image.Image]:
    def act(rows: TimeStep, memory: Any) -> tuple[Any, Any]:
        actions, memory = greedy_actions(policy, rows, memory)
        return np.array(actions, env.spec.action_space.dtype), memory

    with closing(one_instance(env, seed, render=True)) as instance:
        for rows, _ in play_on_host(instance, act):
            yield Image.fromarray(instance.render()[0]).quantize()
            if rows.last[0]:
                return


def record_video(policy: Policy, env: Any, path: Path, seed: int) -> int:
    """Write a GIF of one greedy episode, or of its first 1000 steps, and count its frames."""
    policy, env = getattr(policy, "joint", policy), joint_task(env)
    first, *rest = islice(_frames(policy, env, seed), _MOST_FRAMES)
    with replacing(path, "wb") as file:
        first.save(
            file, "GIF", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0
        )
    return 1 + len(rest)
