import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import jaxrl.gym
from jaxrl import UsageError, make_env


@pytest.mark.filterwarnings("ignore:.*Box")
@pytest.mark.parametrize(
    "name", ["BlockArrange/Look-v0", "Probe/MaskedRecall-v0", "jaxrl/Pendulum-v1"]
)
def test_passes_gymnasiums_checker(name):
    check_env(gymnasium.make(name).unwrapped, skip_render_check=name.startswith("Probe"))


def test_originals_keep_their_ids():
    assert "jaxrl" not in gymnasium.spec("CartPole-v1").entry_point
    assert gymnasium.spec("jaxrl/MinAtar-Freeway-v1").max_episode_steps == 2501


def test_settings_limit_and_picture():
    env = gymnasium.make(
        "BlockArrange/Pair-v0", size=4, max_episode_steps=20, render_mode="rgb_array"
    )
    obs, _ = env.reset(seed=0)
    before = env.render()
    ends = [env.step(int(obs["grid"].argmax()))[2:4] for _ in range(20)]
    assert ends == [(False, False)] * 19 + [(False, True)]
    assert obs["grid"].shape == (4, 4)
    assert (env.render() != before).any()
    with pytest.raises(UsageError, match="not in Discrete"):
        env.step(32)


def test_any_env_can_be_wrapped():
    env = jaxrl.gym.AsGymnasium(make_env("Probe/Counter-v0", max_episode_steps=2))
    env.reset(seed=0)
    assert [env.step(0)[1:4] for _ in range(2)] == [(1, False, False), (1, False, True)]


def test_probes_run_in_the_host_loop_with_their_masks_and_limits():
    on_host = make_env("gymnasium:Probe/MaskedRecall-v0", actions="multibinary", length=3)
    assert (on_host.spec.masked, on_host.spec.max_episode_steps) == (True, 3)
    batch = on_host.open(range(20))
    row = batch.reset()
    arm = row.obs["cue"] - 1
    assert set(arm) == {0, 1}
    for _ in range(3):
        row = batch.step(np.stack([arm, row.action_mask[:, 3]], axis=1).astype(np.int8))
    assert (row.reward == 1).all()
    assert row.last.all()
