"""JAX tasks as Gymnasium environments, and the built-in ones in Gymnasium's registry."""

import copy
import functools
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.cpu import random
from jaxrl.envs.tasks.builtin import builtin_class, builtin_settings, builtin_task
from jaxrl.errors import UsageError
from jaxrl.names import TASKS
from jaxrl.settings import check_settings
from jaxrl.spaces import space_tree
from jaxrl.types import Env, PyTree, TimeStep

OWN_FAMILIES = ("BlockArrange/", "Probe/", "jaxrl/")


class AsGymnasium(gymnasium.Env[Any, Any]):
    """A JAX `Env` as a Gymnasium environment. An action mask goes to `info["action_mask"]`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, task: Env, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}")
        self.task, self.render_mode = task, render_mode
        # Spaces hold random state, which instances must not share.
        self.observation_space = copy.deepcopy(task.spec.observation_space)
        self.action_space = copy.deepcopy(task.spec.action_space)
        self._leaves = space_tree(self.observation_space)
        self._carry: PyTree = None

        def reset(seed: Array) -> tuple[PyTree, TimeStep]:
            key, reset_key = random.split(random.fold_in(random.seed_key(seed[0]), seed[1]))
            state, row = task.reset(reset_key)
            return (key, state), row

        def step(carry: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
            key, step_key = random.split(carry[0])
            state, row = task.step(step_key, carry[1], action)
            return (key, state), row

        self._reset, self._step = jax.jit(reset), jax.jit(step)
        self._render = jax.jit(lambda carry: task.render(carry[1]))  # type: ignore[attr-defined]

    def twin(self) -> "AsGymnasium":
        """Another instance of one that was never reset. The two compile once between them."""
        other = copy.copy(self)
        other.observation_space = copy.deepcopy(self.observation_space)
        other.action_space = copy.deepcopy(self.action_space)
        return other

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._carry, row = self._reset(self.np_random.integers(2**32, size=2, dtype=np.uint32))
        return self._observation(row), self._info(row)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space = self.action_space
        # JAX would clamp or wrap an index that is out of range, without a word.
        if np.shape(action) != space.shape or not (
            isinstance(space, spaces.Box) or action in space
        ):
            raise UsageError(f"the action {action!r} is not in {space}")
        self._carry, row = self._step(self._carry, np.asarray(action, space.dtype))
        last, ended = bool(row.last), float(row.discount) == 0
        reward = float(row.reward)
        return self._observation(row), reward, last and ended, last and not ended, self._info(row)

    def render(self) -> Any:
        return np.array(self._render(self._carry)) if self.render_mode else None

    def _observation(self, row: TimeStep) -> Any:
        return jax.tree.map(
            lambda space, leaf: np.array(leaf, space.dtype)[()], self._leaves, row.obs
        )

    def _info(self, row: TimeStep) -> dict[str, Any]:
        info: dict[str, Any] = {name: float(value) for name, value in (row.info or {}).items()}
        if row.action_mask is not None:
            info["action_mask"] = np.array(row.action_mask, np.int8)
        return info


def register_tasks() -> None:
    """Put every built-in task in the registry, once. Ports leave their names to the originals."""
    for name in TASKS:
        env_id = name if name.startswith(OWN_FAMILIES) else "jaxrl/" + name.replace("/", "-")
        if env_id not in gymnasium.registry:
            gymnasium.register(
                env_id,
                entry_point=f"{__name__}:make_builtin",
                max_episode_steps=builtin_class(name).time_limit,
                kwargs={"task": name},
            )


def make_builtin(task: str, render_mode: str | None = None, **settings: Any) -> AsGymnasium:
    """The registry's entry point. The time limit is left to Gymnasium's wrapper."""
    checked = check_settings(builtin_settings(task), settings, owner=task)
    return _compiled(task, render_mode, tuple(checked.items())).twin()


make_builtin.metadata = AsGymnasium.metadata  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=32)
def _compiled(name: str, render_mode: str | None, settings: tuple[Any, ...]) -> AsGymnasium:
    """An instance that only ever makes twins."""
    return AsGymnasium(
        builtin_task(name, {"max_episode_steps": None, **dict(settings)}), render_mode
    )
