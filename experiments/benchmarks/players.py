"""The speed of training several players. It rewrites two tables in docs/players.md.

python -m experiments.benchmarks.players
"""

import statistics
import time
from typing import Any

import jax

import jaxrl
from experiments import publishing
from experiments.benchmarks import plain_ippo
from jaxrl.envs.players.joint import SideBySide

TASK, ITERATIONS, PAIRS = "MPE_simple_spread_v3", 100, 3
COUNTS = 3, 10, 30
QUIET: dict[str, Any] = {"tuned": False, "progress": False, "eval_episodes": 0}


def our_speed() -> float:
    """Transitions of the task in a second. Our resets take a step, which does not count."""
    raw = {"normalize_observations": False, "normalize_rewards": False}
    sizes = plain_ippo.SIZES
    steps = ITERATIONS * sizes["num_envs"] * sizes["rollout_length"]
    summary = jaxrl.train("ppo", f"JaxMARL/{TASK}", steps=steps, **sizes, **raw, **QUIET).summary
    return summary["runs"][0]["transitions"] / summary["train_seconds"]


def against_a_plain_loop() -> dict[str, str]:
    """The two sides take turns, and compilation counts for neither."""
    train, sizes = plain_ippo.trainer(TASK, ITERATIONS), plain_ippo.SIZES
    compiled, pairs = jax.jit(train).lower(jax.random.key(0)).compile(), []
    for seed in range(PAIRS):
        began = time.perf_counter()
        jax.block_until_ready(compiled(jax.random.key(seed)))
        steps = ITERATIONS * sizes["num_envs"] * sizes["rollout_length"]
        pairs.append((steps / (time.perf_counter() - began), our_speed()))
    plain, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = sorted(own / other for other, own in pairs)
    return {
        "Task": f"`{TASK}`",
        "Plain loop, steps a second": f"{plain:,.0f}",
        "jaxrl": f"{ours:,.0f}",
        "Ratio": f"**{statistics.median(ratios):.2f}** ({ratios[0]:.2f} to {ratios[-1]:.2f})",
    }


def step_cost(agent: str, players: int) -> float:
    """In microseconds, with the agent's defaults."""
    env = SideBySide(jaxrl.make_env("CartPole-v1"), tuple(map(str, range(players))))
    summary = jaxrl.train(agent, env, steps=300_000 // players, **QUIET).summary
    return 1e6 * summary["train_seconds"] / summary["steps"]


if __name__ == "__main__":
    publishing.record("players.md", "players-speed", {TASK: (line := against_a_plain_loop())})
    print(line, flush=True)
    for agent in "ppo", "mappo", "qmix":
        costs = {f"{count} players": step_cost(agent, count) for count in COUNTS}
        line = {"Agent": f"`{agent}`"} | {name: f"{x:.0f}" for name, x in costs.items()}
        line["30 against 3"] = f"{costs['30 players'] / costs['3 players']:.1f} times"
        print(line, flush=True)
        publishing.record("players.md", "players-scaling", {agent: line})
