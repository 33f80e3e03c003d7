"""`init_from`: the weights that a run takes from an earlier run folder."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest_of_arrays
from jaxrl.learner.folding import first_state
from jaxrl.learner.start import Start
from jaxrl.networks import Moments
from jaxrl.runs.spec.meaning import READ_BY, changed_meanings
from jaxrl.runs.spec.options import RunOptions
from jaxrl.runs.store.folder import chosen_run, read_config, read_summary
from jaxrl.runs.store.policy_file import policy_of_run, read_policy
from jaxrl.runs.store.schema import Arrays, filled, map_named, named_arrays, networks_of_policy
from jaxrl.spaces import array_dtype, space_tree
from jaxrl.types import EnvSpec, PyTree

_INHERITED = "normalize_observations", "normalize_rewards", "activation", "layer_norm"
_KINDS_OF_VALUES = "num_atoms", "num_quantiles"


def _stored(options: RunOptions) -> dict[str, Any]:
    """The config of the runs that the weights come from."""
    folder = Path(str(options.init_from))
    run = read_summary(folder)["runs"][chosen_run(folder, options.init_run, "init_run")]
    return read_config(folder) | run["settings"]


def inherited_settings(options: RunOptions) -> dict[str, Any]:
    """The settings that come with the weights, unless the user gives others."""
    stored = _stored(options)
    found = {name: x for name, x in stored.items() if name in _INHERITED}
    has_critics = "num_critics" in stored
    return found | (
        {"critic_layer_norm": stored.get("critic_layer_norm", False)} if has_critics else {}
    )


def fingerprint_of_policies(folder: Path) -> str:
    """A hash of the arrays in a folder's policies."""
    entries = read_summary(folder)["runs"]
    runs = [run for run, entry in enumerate(entries) if entry["status"] != "diverged"]
    policies = (read_policy(policy_of_run(folder, run))[0] for run in runs)
    return digest_of_arrays(array for arrays in policies for array in arrays.values())


def read_starts(
    options: RunOptions,
    fingerprint: str,
    seeds: Sequence[int],
    agent: Any,
    spec: EnvSpec,
    traced: Collection[str],
) -> Start:
    """What `agent` takes for each seed, `[runs]`, if the weights fit and have that fingerprint.

    The `traced` settings have other values in the other runs that share its program.
    """
    folder, keep, config = Path(str(options.init_from)), options.init_keep, _stored(options)
    if fingerprint_of_policies(folder) != fingerprint:
        raise UsageError(f"{folder} has changed since this run began; choose a new out folder")
    if not (hasattr(agent, "weights") and hasattr(agent, "with_weights")):
        raise UsageError(f"init_from needs weights and with_weights, which {agent.name} lacks")

    def shapes() -> PyTree:
        state = first_state(agent, spec)
        return agent.weights(state), agent.policy(state)

    (weights, policy), entries, starts = jax.eval_shape(shapes), read_summary(folder)["runs"], {}
    scale, kept = (getattr(policy, name, None) for name in ("reward_scale", "parts"))
    runs = [(seed - entries[0]["seed"]) % len(entries) for seed in seeds]
    runs = runs if options.init_run is None else [options.init_run] * len(seeds)
    is_cloned = config["agent"] == "bc"
    parts = [*(keep or ("torso", "core", "head", "actor"))]
    parts += ["values"] * ("head" in parts and not is_cloned)
    for run in set(runs):
        (arrays, learned_on), returns = read_policy(policy_of_run(folder, run)), None
        if scale is not None and "reward_scale" in arrays:
            # The scale is a root mean square, which these moments go on from exactly.
            count = entries[run].get("transitions") or entries[run].get("updates") or 1
            moments: Any = count, 0, arrays["reward_scale"] ** 2
            returns = Moments(*np.array(np.broadcast_arrays(*moments), np.float32))
        try:
            stored = networks_of_policy(arrays)
            # A cloned policy has no critic to give, so that starts afresh, as one of costs does.
            wanted = {name: x for name, x in weights.items() if name in stored or not is_cloned}
            wanted.pop("cost_critic", None)
            fresh = jax.tree.map(lambda _: None, weights)
            own = {name: x for name, x in arrays.items() if name.startswith("parts/")}
            states = filled({"parts": kept}, own)["parts"] if own and "head" in parts else None
            starts[run] = Start(fresh | _taken(wanted or weights, stored, keep), returns, states)
            _check_spaces(learned_on, spec, parts)
            _check_meaning(config, agent, parts, traced)
        except ValueError as error:
            raise UsageError(
                f"the weights of run {run} in {folder} do not fit {agent.name} on {spec.name}: "
                f"{error}"
            ) from None
    return jax.tree.map(lambda *arrays: np.stack(arrays), *(starts[run] for run in runs))


def _check_spaces(old: EnvSpec, new: EnvSpec, parts: Collection[str]) -> None:
    def form(spec: EnvSpec) -> Any:
        def kind(space: Any) -> Any:
            return type(space), space.shape, array_dtype(space) == np.uint8

        return jax.tree.map(kind, space_tree(spec.observation_space))

    if "torso" in parts and form(old) != form(new):
        raise ValueError(
            f"they read {old.observation_space}, and not {new.observation_space}; leave the torso "
            "out of --init-keep"
        )
    is_scaled = isinstance(new.action_space, spaces.Box) and "head" in parts
    if is_scaled and old.action_space != new.action_space:
        raise ValueError(
            f"they act in {old.action_space}, and not {new.action_space}; train them on a task "
            "with these bounds, or leave the head out of --init-keep"
        )


def _check_meaning(
    stored: Mapping[str, Any], agent: Any, parts: Collection[str], traced: Collection[str]
) -> None:
    found = changed_meanings(stored, agent, parts)
    found += [f"{name} is varied" for part in parts for name in READ_BY[part] if name in traced]
    if "values" in parts:
        found += [
            f"only one has {x}" for x in _KINDS_OF_VALUES if (x in stored) != (x in agent.settings)
        ]
    if found:
        raise ValueError(
            f"they would compute something else ({'; '.join(found)}); give the settings that they "
            "were trained with, or take fewer parts with --init-keep"
        )


def _part_of(name: str) -> str:
    kind, _, rest = name.partition("/")
    if kind in ("params", "auxiliary_state"):
        return rest.partition("/")[0]
    return {"batch_stats": "torso", "head_stats": "head"}.get(kind, kind)


def _taken(
    weights: Mapping[str, Any], stored: Mapping[str, Arrays], keep: Sequence[str] | None
) -> PyTree:
    """`weights`, with the stored value of each array that is kept, and None for the others."""
    parts = {_part_of(name) for own in weights.values() for name in named_arrays(own)}
    if missing := [part for part in keep or () if part not in parts]:
        raise ValueError(f"it has no {missing[0]} to keep")
    taken = {}
    for network, own in weights.items():
        if network not in stored and not keep:
            raise ValueError(
                f"they have no {network} network, only {' and '.join(stored)}; "
                "take a part that the two have in common, as with --init-keep torso"
            )
        wanted, given = named_arrays(own), stored.get(network) or next(iter(stored.values()))
        ours, theirs = ({_part_of(name) for name in names} for names in (wanted, given))
        kept = {*keep, "moments"} if keep else ours | theirs
        kept -= {"auxiliary", "spr"} & (ours ^ theirs)  # Either run may have had none.
        kept &= ours | {"moments"} if network not in stored else kept
        if "moments" in ours ^ theirs:
            raise ValueError(
                "only one of the two normalises its observations; "
                f"give normalize_observations={'moments' in theirs}"
            )
        for name in sorted(name for name in {*wanted, *given} if _part_of(name) in kept):
            have, need = (side[name].shape if name in side else None for side in (given, wanted))
            if have != need:
                raise ValueError(
                    f"{network}/{name} has shape {have} there and {need} here; use the same "
                    "network, or take only the parts that fit with --init-keep"
                )
        chosen = {name: array for name, array in given.items() if _part_of(name) in kept}
        taken[network] = map_named(lambda name, _, chosen=chosen: chosen.get(name), own)  # type: ignore[misc]
    return taken
