"""The speed of self-play beside a plain loop. It rewrites a line of docs/search.md.

python -m experiments.benchmarks.search
"""

import statistics
import time

import jax

import jaxrl
from experiments import publishing
from experiments.benchmarks.plain_alphazero import trainer
from experiments.benchmarks.workloads import SELF_PLAY

PAIRS = 5


def our_speed(parameters: int) -> float:
    """Moves in a second. Our resets take a step, which does not count."""
    summary = jaxrl.train(**SELF_PLAY, tuned=False, progress=False, eval_episodes=0).summary
    if summary["parameters"] != parameters:
        raise SystemExit(f"the networks have {summary['parameters']} and {parameters} parameters")
    return summary["runs"][0]["transitions"] / summary["train_seconds"]


if __name__ == "__main__":
    compiled, pairs = jax.jit(trainer(SELF_PLAY)).lower(jax.random.key(0)).compile(), []
    for seed in range(PAIRS):
        began = time.perf_counter()
        weights = jax.tree.leaves(jax.block_until_ready(compiled(jax.random.key(seed))))
        plain = SELF_PLAY["steps"] / (time.perf_counter() - began)
        pairs.append((plain, our_speed(sum(x.size for x in weights))))
    plain, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = sorted(own / other for other, own in pairs)
    line = {
        "Plain loop, moves a second": f"{plain:,.0f}",
        "jaxrl": f"{ours:,.0f}",
        "Ratio": f"**{statistics.median(ratios):.2f}** ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        "Processor": publishing.processor(),
    }
    print(line)
    publishing.record("search.md", "search-speed", {SELF_PLAY["env"]: line})
