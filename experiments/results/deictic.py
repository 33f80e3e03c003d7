"""Deictic Q-learning against flat DQN as the grid grows, its transfer, and its value maps.

The pictures go to docs/deictic.md, and their figures are printed.
"""

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import jaxrl
from experiments import publishing

PAIR, STRICT = "BlockArrange/Pair-v0", "BlockArrange/LookStrict-v0"
SIZES, LARGER_SIZES = (3, 5, 8), (8, 16, 32)
SEEDS, STEPS, EPISODES, PRIZE = 3, 16_000, 100, 10
FLAT = {"gamma": 0.9, "num_envs": 1, "rollout_length": 1, "updates_per_rollout": 1}
FLAT |= {"n_step": 1, "layer_norm": False, "normalize_rewards": False, "epsilon_repeat": 1}
PICK, LOOK = 0, 2


def success(policy: jaxrl.Policy, task: str, size: int) -> float:
    """The share of greedy episodes that succeed."""
    env, total = gymnasium.make(f"jaxrl.gym:{task}", size=size), 0.0
    for episode in range(EPISODES):
        (obs, _), memory, done = env.reset(seed=episode), None, False
        while not done:
            action, memory = policy.act(obs, memory)
            obs, reward, terminated, truncated, _ = env.step(action)
            total, done = total + float(reward), terminated or truncated
    return total / PRIZE / EPISODES


def draw_success(panels: dict[str, tuple[tuple[int, ...], dict[str, np.ndarray]]]) -> None:
    """For each title, the grid sizes and each agent's success, `[sizes, seeds]`."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, (title, (sizes, lines)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, shares in lines.items():
            (line,) = axes.plot(sizes, np.median(shares, 1), label=name)
            axes.plot(sizes, shares, "o", color=line.get_color(), alpha=0.4)
        axes.set(title=title, xlabel="side of the grid", ylabel="success", ylim=(-0.05, 1.05))
        axes.set_xticks(sizes)
        axes.legend(frameon=False)
    figure.savefig(publishing.DOCS / "images" / "deictic-success.png", dpi=100)


def draw_value_maps(policy: jaxrl.Policy) -> None:
    """Pick and look values over one grid, before and after seeing each cue."""
    grid, cues = np.zeros((8, 8), int), {"no cue seen": 0, "cue 3 seen": 3, "cue 4 seen": 4}
    grid[1, 1], grid[5, 2], grid[3, 6] = 1, 2, 3
    maps = np.asarray(policy.agent.value_maps(policy.parameters, grid, list(cues.values())))
    figure = Figure(figsize=(8, 5), layout="constrained")
    panels = figure.subplots(2, len(cues))
    for row, (kind, action) in zip(panels, {"pick": PICK, "look": LOOK}.items(), strict=True):
        for axes, seen, values in zip(row, cues, maps[:, action, :, :, -1], strict=True):
            image = axes.imshow(values, vmin=0, vmax=PRIZE)
            axes.set(title=f"{kind}, {seen}", xticks=[], yticks=[])
            for y, x in np.argwhere(grid):
                axes.text(x, y, grid[y, x], ha="center", va="center", color="red", weight="bold")
    figure.colorbar(image, ax=panels, label="value")
    figure.savefig(publishing.DOCS / "images" / "deictic-values.png", dpi=90)


def main() -> None:
    def train(agent: str, task: str, size: int, seeds: int = SEEDS) -> jaxrl.Result:
        env, settings = jaxrl.make_env(task, size=size), FLAT if agent == "dqn" else {}
        return jaxrl.train(agent, env, steps=STEPS, seeds=seeds, progress=False, **settings)

    grown = {name: [train(name, PAIR, size) for size in SIZES] for name in ("deictic", "dqn")}
    shares = {
        name: np.array([x.eval_returns for x in runs]) / PRIZE for name, runs in grown.items()
    }
    strict = train("deictic", STRICT, LARGER_SIZES[0], seeds=5)

    def transferred(size: int) -> list[float]:
        env = jaxrl.make_env(STRICT, size=size)
        policies = (jaxrl.load_policy(strict.folder, run, env=env) for run in range(5))
        return [success(policy, STRICT, size) for policy in policies]

    transfer = np.array([transferred(size) for size in LARGER_SIZES])
    draw_success(
        {
            "Pair, trained at each size": (SIZES, shares),
            "LookStrict, trained at 8x8 only": (LARGER_SIZES, {"deictic": transfer}),
        }
    )
    draw_value_maps(strict.policy())

    start = gymnasium.make(f"jaxrl.gym:{PAIR}").reset(seed=0)[0]
    first_picks = [grown["deictic"][-1].policy(run).values(start).max() for run in range(SEEDS)]
    figures = {
        f"`{name}`: success on Pair at {size}x{size}": by_seed
        for name, by_size in shares.items()
        for size, by_seed in zip(SIZES, by_size, strict=True)
    }
    for size, by_seed in zip(LARGER_SIZES, transfer, strict=True):
        figures[f"Trained on LookStrict at 8x8: success at {size}x{size}"] = by_seed
    figures["Value of a first pick in Pair, truly 9"] = first_picks
    rows = [
        {"Figure": name, "Median": f"{np.median(x):.2f}", "Range": f"{min(x):.2f} to {max(x):.2f}"}
        for name, x in figures.items()
    ]
    print(publishing.table(rows))


if __name__ == "__main__":
    main()
