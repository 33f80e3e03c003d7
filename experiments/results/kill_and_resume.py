"""SIGKILL each online agent at random moments, restart it, and compare it with an unbroken run.

Every other kill comes in the middle of a save. It exits with 1 if any bit or any row differs.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jaxrl.names import AGENTS, DATASET_SHARES, OFFLINE_AGENTS, TEAM_AGENTS

KILLS, SAVES = 2, 8
_CONTINUOUS = "sac", "crossq", "droq", "xqc", "flashsac", "tqc", "td3"
TASKS = dict.fromkeys(_CONTINUOUS, "Pendulum-v1") | {"deictic": "BlockArrange/Pair-v0"}
TASKS |= dict.fromkeys(TEAM_AGENTS, "JaxMARL/MPE_simple_spread_v3")


def outcome(folder: Path) -> tuple[dict, str]:
    """The checksum of each array of the final state, and the metrics."""
    records = [json.loads(x.read_text()) for x in folder.glob("checkpoints/*/step-*/record.json")]
    final = max(records, key=lambda record: record["iteration"])
    return final["arrays"], (folder / "metrics.csv").read_text()


def kill_once(command: list[str], saves: Path, *, saving: bool) -> bool:
    """Kill a run after it saves again, or as it does. It says whether a save was cut short."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def wait_for_new(pattern: str) -> None:
        before = set(saves.glob(pattern))
        while not set(saves.glob(pattern)) - before:
            if process.poll() is not None:
                sys.exit(f"{' '.join(command)} ended before it was killed")
            time.sleep(0.002)

    wait_for_new("step-*")
    if saving:
        wait_for_new(".step-*/arrays*")
    time.sleep(random.uniform(0, 0.005 if saving else 0.1))
    process.kill()
    process.wait()
    return any(saves.glob(".step-*"))


def survives(agent: str, folder: Path) -> bool:
    """Whether the killed run ends as the unbroken one does."""
    steps = 4000 if agent in TASKS else 16_000
    train = [sys.executable, "-m", "jaxrl", "train", agent, TASKS.get(agent, "CartPole-v1")]
    train += [f"--steps={steps}", "--hidden=16", "--eval-episodes=0", "--no-progress"]
    killed = [*train, f"--out={folder / 'killed'}", f"--checkpoint-every={steps // SAVES}"]
    subprocess.run([*train, f"--out={folder / 'whole'}"], check=True, capture_output=True)
    saves = folder / "killed" / "checkpoints" / "batch-0"
    cut = sum(kill_once(killed, saves, saving=kill % 2 == 0) for kill in range(KILLS))
    subprocess.run(killed, check=True, capture_output=True)
    same = outcome(folder / "killed") == outcome(folder / "whole")
    row = {"Agent": f"`{agent}`", "Kills": KILLS, "During a save": cut}
    row["State and metrics"] = "bitwise equal" if same else "DIFFERENT"
    print(row, flush=True)
    return same


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        agents = sys.argv[1:] or [
            name for name in AGENTS if name not in (*OFFLINE_AGENTS, *DATASET_SHARES, *TEAM_AGENTS)
        ]
        outcomes = [survives(agent, Path(temporary, agent)) for agent in agents]
    sys.exit(not all(outcomes))
