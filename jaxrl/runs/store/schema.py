"""The names under which arrays are stored, in checkpoints and in policy files.

The names are stated here and owe nothing to how the classes are written, how an optimizer is
chained or packed, or how many metrics there are. Dicts, tuples and a user's own classes are stored
under their keys, positions and field names. To change a name, add a migration.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxrl.addons.wrapper import WrappedState
from jaxrl.agents.actor_critic.actor_agent import ActorMemory, ActorState
from jaxrl.agents.actor_critic.agent import ActorCriticState
from jaxrl.agents.deictic_learning.agent import DeicticState
from jaxrl.agents.deictic_learning.descriptors import Descriptor, Scene
from jaxrl.agents.deictic_learning.table import Table
from jaxrl.agents.parts.epochs import OnPolicyState
from jaxrl.agents.parts.optimizer import AdamState
from jaxrl.agents.parts.replay_loop import ReplayingState
from jaxrl.agents.parts.rewards import PolicyState, ReturnStatistics
from jaxrl.agents.parts.weights import NetworkState
from jaxrl.agents.planning.targets import Move
from jaxrl.agents.q_learning.value_agent import ValueMemory
from jaxrl.cpu.packing import Packed, unpack
from jaxrl.envs.tasks.block_arrange import Blocks
from jaxrl.envs.tasks.probes import ProbeState
from jaxrl.learner.diagnostics import Recent
from jaxrl.learner.divergence import INPUTS
from jaxrl.learner.instances import Collector
from jaxrl.learner.keys import KeyData
from jaxrl.learner.pure import LearnerState
from jaxrl.learner.tally import COUNTS, HEALTHY, Tally
from jaxrl.networks.moments import Moments
from jaxrl.networks.network import Memory, Weights
from jaxrl.replay.kept import KeptIfRead, Unread
from jaxrl.replay.ring import ReplayState
from jaxrl.replay.samplers import Priorities
from jaxrl.types import PyTree, Rollout, TimeStep

Arrays = dict[str, np.ndarray]

# For each of our classes, the stored name of each of its array fields, in the order of the fields.
STORED_NAMES: dict[type, str] = {
    LearnerState: "key agent collector episodes lagged floats log log/recent",
    Collector: "envs timestep memory",
    KeyData: "data",
    Recent: "rollouts filled",
    KeptIfRead: "kept",
    Unread: "",
    TimeStep: "obs reward discount first last action_mask info to_move simulator",
    Rollout: "timestep action extras memory",
    Memory: "frames core",
    ValueMemory: "frames core held",
    ActorMemory: "frames core action noise",
    Weights: "params batch_stats moments head_stats auxiliary_state",
    Moments: "count mean variance",
    AdamState: "adam/count adam/mean adam/square",
    ReturnStatistics: "running moments largest",
    PolicyState: "weights reward_scale parts",
    ReplayState: "timestep action memory sampler arrival probability end notes",
    Priorities: "tree largest",
    WrappedState: "inner own",
    ReplayingState: "weights target optimizer returns replay parts",
    OnPolicyState: "weights target optimizer returns previous previous_info parts",
    NetworkState: "weights target optimizer",
    ActorCriticState: "actor returns replay parts critic log_gain gain_optimizer value",
    ActorState: "actor returns replay parts",
    Move: "probs value strayed",
    DeicticState: "params fitting replay",
    Scene: "grid hand memory",
    Descriptor: "kind patch hand memory",
    Table: "tags values",
    Blocks: "grid hand wanted",
    ProbeState: "time coin",
}
LOG = "log/"


def map_named(function: Callable[[str, Any], Any], tree: PyTree, name: str = "") -> PyTree:
    """Call `function(stored name, part)` on each leaf, each `Packed` and each `Tally`."""
    if isinstance(tree, Packed | Tally) or jax.tree_util.all_leaves([tree]):
        return function(name, tree)
    children, structure = jax.tree.flatten_with_path(tree, is_leaf=lambda part: part is not tree)
    names = [jax.tree_util.keystr(path, simple=True) for path, _ in children]
    if type(tree) in STORED_NAMES:
        names = STORED_NAMES[type(tree)].split()
    mapped = [
        map_named(function, child, f"{name}/{own}" if name else own)
        for own, (_, child) in zip(names, children, strict=True)
    ]
    return jax.tree.unflatten(structure, mapped)


def _unpacked(packed: Packed) -> PyTree:
    if isinstance(packed.vector, jax.ShapeDtypeStruct):
        packed = replace(packed, vector=np.zeros(packed.vector.shape, packed.vector.dtype))
    return unpack(packed)


def named_arrays(tree: PyTree, prefix: str = "") -> Arrays:
    """Each array of a state or a policy under its stored name. Shapes may stand for arrays."""
    arrays: Arrays = {}

    def add(name: str, part: Any) -> None:
        if isinstance(part, Packed):
            arrays.update(named_arrays(_unpacked(part), name))
        elif isinstance(part, Tally):
            arrays.update(_log_of(jax.tree.map(_concrete, part)))
        else:
            arrays[name] = part

    map_named(add, tree, prefix)
    return arrays


def filled(shapes: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """The pytree `shapes`, with the stored arrays as its leaves.

    Raises:
        ValueError: A name, a shape or a dtype differs. Metrics alone may come and go.
    """
    wanted = named_arrays(shapes)
    if odd := sorted(name for name in wanted.keys() ^ arrays.keys() if not name.startswith(LOG)):
        raise ValueError(f"{odd[0]} is {'missing' if odd[0] in wanted else 'left over'}")
    for name in (name for name in wanted if name in arrays):
        have, need = (f"{x.dtype}{list(x.shape)}" for x in (arrays[name], wanted[name]))
        if have != need:
            raise ValueError(f"{name} is {have} where {need} is needed")

    def fill(name: str, part: Any) -> Any:
        if isinstance(part, Packed):
            leaves = jax.tree.leaves(map_named(fill, _unpacked(part), name))
            vector = np.concatenate([x.reshape(*part.vector.shape[:-1], -1) for x in leaves], -1)
            return replace(part, vector=vector)
        if isinstance(part, Tally):
            return _tally_of(arrays, part)
        return arrays[name] if name in arrays else _concrete(part)

    return map_named(fill, shapes)


def networks_of_policy(arrays: Mapping[str, np.ndarray]) -> dict[str, Arrays]:
    """A stored policy's networks under the names of `agent.weights`, each as named arrays."""
    prefixes = {"weights/0/": "actor", "weights/1/": "critic", "weights/2/": "cost_critic"}
    prefixes |= {"weights/actor/": "actor", "weights/critic/": "critic"}
    prefixes |= {"weights/value/": "value", "weights/": "q"}
    networks: dict[str, Arrays] = {}
    for name, array in arrays.items():
        if prefix := next((one for one in prefixes if name.startswith(one)), None):
            networks.setdefault(prefixes[prefix], {})[name.removeprefix(prefix)] = array
    return networks or {"q": {f"params/{name}": array for name, array in arrays.items()}}


def _concrete(leaf: Any) -> Any:
    return np.zeros(leaf.shape, leaf.dtype) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf


def _log_names(tally: Tally) -> dict[str, list[str]]:
    return {
        "sums": [f"{LOG}sums/{name}" for name in (*tally.of_episodes, *tally.of_agent)],
        "counts": [f"{LOG}counts/{name}" for name in COUNTS],
        "went_bad": [f"{LOG}went_bad/{name}" for name in (*INPUTS, *tally.of_agent)],
    }


def _log_of(tally: Tally) -> Arrays:
    return {
        name: getattr(tally, part)[..., place]
        for part, names in _log_names(tally).items()
        for place, name in enumerate(names)
    }


def _tally_of(arrays: Mapping[str, np.ndarray], shapes: Tally) -> Tally:
    """A metric without a stored sum has no mean on the next line, unless that has just begun."""
    names = _log_names(shapes)
    counts = np.stack([arrays[name] for name in names["counts"]], -1)
    unknown = np.where(counts.any(-1, keepdims=True), np.nan, [0, 0]).astype(np.float32)
    healthy = np.full(counts.shape[:-1], HEALTHY, np.int32)
    parts: dict[str, Any] = {
        "sums": np.stack([arrays.get(name, unknown) for name in names["sums"]], -1),
        "went_bad": np.stack([arrays.get(name, healthy) for name in names["went_bad"]], -1),
    }
    return replace(shapes, counts=counts, **parts)  # type: ignore[arg-type]
