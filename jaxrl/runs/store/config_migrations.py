"""Reading the configs of earlier formats. No code above the store knows of formats."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

_INPUTS = "dataset", "init_from"


def migrated_config(config: Mapping[str, Any], policies: Path) -> dict[str, Any]:
    """A stored config with the entries of today's format.

    A setting that did not yet exist is filled in, if its default is not what the run did.

    Args:
        config: As it was stored.
        policies: The folder of the run's policies, which hold the spaces of its task.
    """
    config, version = dict(config), int(config["format_version"])
    if version < 2:
        if config.keys() & {"num_critics", "free_log_std"}:  # An actor saw all of an observation.
            config.setdefault("critic_only", None)
        has_own_network = "normalize_observations" not in config or "torso" in config
        frames = config.get("frame_stack", 2)  # A sweep may have varied it.
        if not has_own_network and _may_stack_channels_first(policies, frames):
            config.setdefault("detect_channels", False)
    if version < 3 and isinstance(prints := config.get("fingerprints"), dict):
        config["provenance"] = {name: x for name, x in prints.items() if name in _INPUTS}
        config["fingerprints"] = {name: x for name, x in prints.items() if name not in _INPUTS}
    if version < 3 and isinstance(settings := config.get("env_settings"), dict):
        config["env_settings"] = settings | _as_it_was_made(str(config.get("env")))
    return _settings_as_they_were(config) | config if version < 3 else config


def _settings_as_they_were(config: Mapping[str, Any]) -> dict[str, Any]:
    """For a built-in agent, the settings that came later with defaults that would change it."""
    had = {*config, *config.get("grid", ()), *config.get("random", ())}
    if not had >= {"clip_rewards", "rollout_length", "frame_stack"}:
        return {}
    found: dict[str, Any] = {"epsilon_repeat": 1} if "epsilon_end" in had else {}
    if "normalize_rewards" in had and config.get("normalize_rewards", True):
        found |= {"return_bound": None, "continue_returns": False}
    if "num_critics" in had and "expectile" not in had:
        found["critic_layer_norm"] = False
    if "joint_pass" in had and config.get("num_atoms") is None:
        found["critic_scale"] = None
    return {name: value for name, value in found.items() if name not in had}


def migrated_benchmark(record: Mapping[str, Any]) -> dict[str, Any]:
    """A stored `benchmark.json`, whose tasks keep the settings that their suite gave them then."""
    suites = record["suites"] if int(record["format_version"]) < 3 else {}
    was_plain = {task: {"noop_max": 0} for task, suite in suites.items() if suite == "atari-100k"}
    envs = {task: entry | was_plain.get(task, {}) for task, entry in record["envs"].items()}
    return {**record, "envs": envs}


def _as_it_was_made(task: str) -> dict[str, Any]:
    if task.startswith(("EnvPool/MiniGrid-", "EnvPool/BabyAI-")):
        return {"raw_bytes": True}
    return {"noop_max": 0} if task.startswith("ALE/") else {}


def _may_stack_channels_first(policies: Path, frames: int) -> bool:
    # Late, since they import JAX, which reading any other config does not need.
    from jaxrl.networks.observations import stacks_channels_first
    from jaxrl.runs.store.policy_file import stored_spec

    spec = stored_spec(policies.parent)
    return spec is None or stacks_channels_first(spec.observation_space, frames)
