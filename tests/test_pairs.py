"""Every pair of features gives the known value on one task, or is refused with the reason.

A new feature joins by an entry in `FEATURES`, and by one in `REFUSED` for each that it excludes.
"""

import random
from contextlib import suppress
from functools import partial
from itertools import combinations, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from pettingzoo.classic.tictactoe import tictactoe

import jaxrl
from jaxrl.envs.players.joint import SideBySide
from jaxrl.names import SEARCH_AGENTS, TEAM_AGENTS
from jaxrl.runs.export import export_policy
from tests import fork
from tests.players.games import SideBySideInPettingZoo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Torso(nnx.Module):
    def __init__(self, inputs):
        self.layer = nnx.Linear(inputs, 32, rngs=nnx.Rngs(0))

    def __call__(self, obs):
        return nnx.relu(self.layer(jnp.hstack(jax.tree.leaves(obs))))


GAMMA, STEPS = 0.5, 4000
_REPLAY = {"warmup_steps": 100, "replay_capacity": 2000, "batch_size": 32, "updates_per_rollout": 4}
_SOFT = _REPLAY | {"polyak_rate": 0.1, "tune_temperature": False, "temperature": 0.08}
AGENTS = {
    "dqn": _REPLAY | {"target_period_steps": 32},
    "sac": _SOFT,
    "rlpd": _SOFT | {"num_critics": 3, "policy_delay": 2},
    "mpo": _REPLAY | {"target_delay": 8, "n_step": 1, "policy_kl": 0.05},
    "bbf": _REPLAY
    | {"head_hidden": (16,), "polyak_rate": 0.1, "spr_horizon": 2, "first_n_step": 2}
    | {"n_step": 1, "annealing_steps": 500, "first_gamma": 0.1, "reset_recovery": 0.5},
    "ppo": {"epochs": 2, "minibatches": 2, "learning_rate": 3e-3},
    "pqn": {"epochs": 2, "minibatches": 2},
}
AGENTS |= {"mappo": AGENTS["ppo"], "vdn": AGENTS["dqn"], "qmix": AGENTS["dqn"]}
AGENTS["alphazero"] = _REPLAY | {"simulations": 3, "n_step": 2}
AGENTS["muzero"] = AGENTS["alphazero"] | {
    "unroll_steps": 2,
    "head_hidden": (16,),
    "latent_size": 16,
}
ON_POLICY, PLAYERS, SEVERAL = ("ppo", "pqn", "mappo"), ("red", "blue"), ("shared", "separate")
# For each feature, the settings of each of its forms. The first form is the plain one.
FEATURES = {
    "agent": {name: {} for name in AGENTS},
    "task": {"jax": {}, "gymnasium": {}, "workers": {"env_workers": 2}},
    "players": {"alone": {}, "shared": {}, "separate": {"separate_weights": True}, "turns": {}},
    "memory": {"none": {}, "gru": {"memory": "gru", "memory_size": 16}},
    "masks": {"none": {}, "masks": {}},
    "observations": {"vector": {}, "dict": {}},
    "normalisers": {
        form: dict.fromkeys(("normalize_observations", "normalize_rewards"), form == "normalised")
        for form in ("raw", "normalised")
    },
    "hindsight": {"none": {}, "hindsight": {"hindsight": "final"}},
    "priorities": {"none": {}, "priorities": {"prioritized": True}},
    "add-on": {
        "none": {},
        "rnd": {"rnd_scale": 1e-3},
        "redo": {"redo_period_steps": 1000},
        "resets": {"reset_period_steps": 2100, "reset_shrink": 0.9},
    },
    "loss": {"none": {}, "spr": {"spr_scale": 0.1}, "cost": {"cost_limit": 3.0}},
    "schedule": {"none": {}, "scheduled": {"adam_epsilon": "exponential:1e-6:1e-8"}},
    "torso": {"none": {}, "nnx": {}},
    "diagnostics": {"none": {}, "diagnosed": {"diagnostics": True}},
    "lag": {"none": {}, "lag": {"policy_lag": 1}},
    "data": {"own-steps": {}, "offline": {"updates": 600}, "share": {"dataset_share": 0.5}},
    "search": {
        "none": {},
        "sweep": {"grid": {"gamma": [0.25, GAMMA]}, "confirm_seeds": 0},
        "pbt": {"sampler": "pbt", "random": {"learning_rate": [5e-3, 1e-2]}, "samples": 2},
    },
    "start": {"none": {}, "init_from": {}},
    "resume": {"none": {}, "resumed": {}},
    "export": {"none": {}, "exported": {}},
}
REFUSED = {
    **{(x, "hindsight"): "unknown .* 'hindsight'" for x in (*ON_POLICY, "vdn", "qmix")},
    **{(x, "priorities"): "unknown .* 'prioritized'" for x in ON_POLICY},
    **{(x, "alone"): "several players" for x in TEAM_AGENTS},
    **{(x, "separate"): "unknown .* 'separate_weights'" for x in TEAM_AGENTS},
    **dict.fromkeys(product((*TEAM_AGENTS, *SEVERAL), ("offline", "share")), "can hold only one"),
    **dict.fromkeys(product(["rlpd"], SEVERAL), "data set"),
    **{(x, "hindsight"): "hindsight needs" for x in SEVERAL},
    **dict.fromkeys(product(("ppo", "pqn"), ("offline", "share")), "cannot learn from a data set"),
    **{(x, "spr"): "unknown .* 'spr_scale'" for x in ON_POLICY},
    **{(x, "cost"): "unknown .* 'cost_limit'" for x in AGENTS if x not in ("ppo", "mappo")},
    **dict.fromkeys(product(("hindsight", "priorities"), ["cost"]), "unknown"),
    **dict.fromkeys(product(["cost"], ("offline", "share")), "unknown"),
    **dict.fromkeys(product(["rlpd"], ("own-steps", "offline")), "data set beside its own steps"),
    **{
        (x, "turns"): "use alphazero or muzero" for x in AGENTS if x not in (*SEARCH_AGENTS, "rlpd")
    },
    ("rlpd", "turns"): "data set",
    **dict.fromkeys(product(("gymnasium", "workers"), ["turns"]), "take turns"),
    **dict.fromkeys(product(["alphazero"], ("gymnasium", "workers", *SEVERAL)), "use muzero"),
    **dict.fromkeys(
        product((*SEARCH_AGENTS, "turns"), ("gru", "hindsight", "rnd", "redo", "cost")), "unknown"
    ),
    **dict.fromkeys(product(SEARCH_AGENTS, ("offline", "share")), "cannot learn from a data set"),
    **dict.fromkeys(product(["turns"], ("offline", "share")), "can hold only one"),
    ("turns", "pbt"): "self-play",
    ("vector", "hindsight"): "needs dict observations",
    ("priorities", "offline"): "sampled uniformly",
    ("rnd", "offline"): "own steps",
    ("redo", "offline"): "own steps",
    ("lag", "offline"): "own steps",
    ("offline", "pbt"): "own steps",
}


def pairs_of(case):
    return set(combinations(case.items(), 2))


def is_refused(pair):
    return tuple(form for _, form in pair) in REFUSED


def covering_cases():
    """A few cases that hold every pair which is not refused, chosen greedily."""
    every = combinations([[(name, x) for x in forms] for name, forms in FEATURES.items()], 2)
    left = {pair for both in every for pair in product(*both) if not is_refused(pair)}
    generator = random.Random(0)

    def drawn():
        case = {}
        for name, forms in FEATURES.items():
            fitting = [x for x in forms if not any((one, x) in REFUSED for one in case.values())]
            case[name] = generator.choice(fitting)
        return case, pairs_of(case)

    allowed = [drawn() for _ in range(2000)]
    cases = []
    while left:
        case, pairs = max(allowed, key=lambda one: len(one[1] & left))
        if not pairs & left:
            break
        cases.append(case)
        left -= pairs
    return cases, left


CASES, UNCOVERED = covering_cases()


def trainer(case):
    """What trains a case, and a Gymnasium instance of its task."""
    form = {"masks": case["masks"] == "masks", "entries": case["observations"] == "dict"}
    task, on_host = fork.InJax(**form), partial(fork.InGymnasium, **form)
    if case["players"] == "turns":
        task, on_host = fork.InJax(**form, turns=True), tictactoe.env
    if case["players"] in SEVERAL:
        task, on_host = SideBySide(task, PLAYERS), partial(SideBySideInPettingZoo, on_host, PLAYERS)
    if case["task"] != "jax":
        task = jaxrl.make_env(on_host, max_episode_steps=2)
    settings = {"gamma": GAMMA, "hidden": (32,), "learning_rate": 1e-2, "steps": STEPS}
    settings |= {"num_envs": 4, "rollout_length": 4, "anneal_learning_rate": True}
    settings |= AGENTS[case["agent"]] | {"eval_episodes": 8, "progress": False, "tuned": False}
    if case["agent"] == "bbf":
        settings["prioritized"] = False
    if case["torso"] == "nnx" and case["agent"] != "mappo":
        hidden = settings.pop("hidden")
        settings |= {"critic_hidden": hidden} if case["agent"] in ("sac", "rlpd", "mpo") else {}
    if case["memory"] == "gru" and "batch_size" in settings:
        settings |= {"sequence_length": 3, "burn_in": 0}
    for name, chosen in case.items():
        settings |= FEATURES[name][chosen]
    if case["torso"] == "nnx":
        settings["torso"] = Torso(8 if case["players"] in SEVERAL else 6)
    if case["data"] != "own-steps":
        settings["dataset"] = fork.random_play(**form)
    if case["data"] == "offline":
        del settings["steps"]
        if case["agent"] == "sac":  # A faster softmax can settle before the critics know anything.
            settings["learning_rate"] = 3e-3
    if (case["agent"], case["search"]) == ("sac", "pbt"):  # The same holds for a drawn rate.
        settings["random"] = {"learning_rate": [2e-3, 3e-3]}
    train = jaxrl.train if case["search"] == "none" else jaxrl.sweep
    return partial(train, case["agent"], task, **settings), fork.InGymnasium(**form)


def interrupt(line):
    if line["step"] > 200:
        raise KeyboardInterrupt


def test_the_cases_hold_every_pair():
    assert not UNCOVERED
    assert len(CASES) <= 66


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            case,
            id="-".join(form for form in case.values() if form != "none"),
            marks=[pytest.mark.extended] * (number > 0),
        )
        for number, case in enumerate(CASES)
    ],
)
def test_features_together_give_the_known_values(case, tmp_path):
    train, env = trainer(case)
    if case["start"] == "init_from":
        plain = case | {"search": "none", "add-on": "none", "task": "jax"}
        plain["data"] = "share" if case["agent"] == "rlpd" else "own-steps"
        source = trainer(plain)[0](steps=16, eval_episodes=0)
        train = partial(train, init_from=source.folder)
    if case["resume"] == "resumed":
        with suppress(KeyboardInterrupt):
            train(out=tmp_path / "run", callback=interrupt)
        assert jaxrl.load_result(tmp_path / "run").summary["runs"][0]["status"] == "interrupted"
    result = train(out=tmp_path / "run")
    if case["players"] == "turns":  # It wins the half of the games in which it moves.
        assert {run["eval_info"]["wins"] for run in result.summary["runs"]} == {0.5}
    else:
        assert result.eval_returns.tolist() == [fork.PAY] * len(result.eval_returns)

    (obs, info), mask = env.reset(seed=0), env.info.get("action_mask")
    if case["players"] in SEVERAL:
        obs, mask = dict.fromkeys(PLAYERS, obs), dict.fromkeys(PLAYERS, mask) if info else None
    for run, entry in enumerate(result.summary["runs"]):
        policy = (
            result.policy(run) if case["torso"] == "nnx" else jaxrl.load_policy(result.folder, run)
        )
        actions = policy.act(obs, action_mask=mask)[0]
        value = policy.values(obs, action=actions if case["agent"] in TEAM_AGENTS else None)
        value = np.ravel(jax.tree.leaves(value)[0])[:2].max()
        assert value == pytest.approx(entry["settings"].get("gamma", GAMMA) * fork.PAY, abs=0.3)
    if case["export"] == "exported":
        export_policy(policy, tmp_path / "policy.jax")
        exported = jax.export.deserialize(bytearray((tmp_path / "policy.jax").read_bytes()))
        blank = [np.zeros(x.shape, x.dtype) for x in exported.in_avals]
        (_, *others), _ = jax.tree.unflatten(exported.in_tree, blank)
        others = [mask, *others[1:]] if info else others
        action = jax.tree.leaves(exported.call(obs, *others))[0]
        assert action == jax.tree.leaves(actions)[0] == env.goal


@pytest.mark.parametrize(("forms", "reason"), REFUSED.items(), ids=map("-".join, REFUSED))
def test_features_that_exclude_each_other_are_refused(forms, reason, tmp_path):
    case = {
        name: next((x for x in forms if x in own), next(iter(own)))
        for name, own in FEATURES.items()
    }
    if case["agent"] in TEAM_AGENTS and not {*forms} & FEATURES["players"].keys():
        case["players"] = "shared"
    if "turns" in forms and not {*forms} & AGENTS.keys():
        case["agent"] = "muzero"
    with pytest.raises(jaxrl.UsageError, match=reason):
        trainer(case)[0](out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
