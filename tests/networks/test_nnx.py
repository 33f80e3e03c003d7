"""NNX modules wherever Linen ones go."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxrl
from jaxrl.networks import Mode, MultiInput, apply
from jaxrl.networks.modes import apply_with_losses, initialize
from jaxrl.networks.nnx import redrawn
from tests.agents.small import small
from tests.agents.test_seams import layers_of

pytestmark = pytest.mark.extended

KEY, OTHER = jax.random.key(0), jax.random.key(1)
X = jax.random.normal(KEY, (6, 4))


class Torso(nnx.Module):
    def __init__(self, inputs=4, width=8, rate=0.5):
        rngs = nnx.Rngs(0)
        self.layers = nnx.List(
            [nnx.Linear(inputs, width, rngs=rngs), nnx.Linear(width, width, rngs=rngs)]
        )
        self.norm, self.dropout = (
            nnx.BatchNorm(width, momentum=0.0, rngs=rngs),
            nnx.Dropout(rate, rngs=rngs),
        )

    def __call__(self, x):
        return self.dropout(nnx.relu(self.layers[1](nnx.relu(self.norm(self.layers[0](x))))))


def test_dropout_and_batch_norm_follow_the_four_modes_and_the_mask():
    module, mask = Torso(), jnp.arange(6) < 4
    before = jax.tree.map(np.array, nnx.state(module, nnx.Not(nnx.RngState)))
    variables = initialize(module, KEY, X)[1]
    run = partial(apply, module, variables, mask=mask)
    plain, stats = run(X, mode=Mode.EVALUATE)
    for mode in Mode.ACT, Mode.TARGET:
        jax.tree.map(np.testing.assert_array_equal, run(X, mode=mode, key=OTHER), (plain, stats))
    (first, learned), (second, _) = (run(X, mode=Mode.LEARN, key=key) for key in (KEY, OTHER))
    assert (first != second).any()
    np.testing.assert_array_equal(run(X.at[4:].set(99), mode=Mode.LEARN, key=KEY)[0][:4], first[:4])
    inputs = X[:4] @ variables["params"]["layers.0"]["kernel"]
    np.testing.assert_allclose(learned["norm"]["mean"], inputs.mean(0), atol=1e-6)
    jax.tree.map(np.testing.assert_array_equal, before, nnx.state(module, nnx.Not(nnx.RngState)))


def test_a_redrawn_array_keeps_the_kind_of_its_initialiser():
    for fixed in jnp.ones(5), jnp.eye(4), jnp.repeat(jnp.arange(2.0), 8), jnp.float32(3):
        np.testing.assert_array_equal(redrawn(KEY, fixed), fixed)
    drawn = redrawn(OTHER, 2 * nnx.initializers.orthogonal()(KEY, (3, 3, 4, 5))).reshape(-1, 5)
    np.testing.assert_allclose(drawn.T @ drawn, 4 * np.eye(5), atol=1e-5)
    uniform = jax.random.uniform(KEY, (100, 100), maxval=3)
    drawn = redrawn(OTHER, uniform)
    assert (drawn.mean(), drawn.std()) == pytest.approx((1.5, 0.866), rel=0.02)
    assert abs(np.corrcoef(drawn.ravel(), uniform.ravel())[0, 1]) < 0.03


def test_a_sown_loss_a_shared_layer_and_keywords_are_kept():
    class Tied(nnx.Module):
        def __init__(self):
            self.first = self.second = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
            self.dropout = nnx.Dropout(0.5)

        def __call__(self, x, train, rngs):
            self.sow(nnx.Intermediate, "size_loss", jnp.float32(2 + train))
            return self.dropout(self.second(self.first(x)), rngs=rngs)

    variables = initialize(Tied(), KEY, X)[1]
    assert len(variables["params"]) == 1
    output, _, sown = apply_with_losses(Tied(), variables, X, mode=Mode.LEARN, key=KEY)
    assert (sown, (output == 0).any()) == (3, True)


def test_its_layers_are_seen_by_redo():
    layers = layers_of(*small("dqn", torso=Torso()))[0]["q"]
    assert layers["torso/layers.0"].readers == ("torso/layers.1",)
    assert layers["torso/layers.1"].readers == ("head/Dense_0",)


class Core(nnx.Module):
    def __init__(self):
        self.cell = nnx.GRUCell(8, 8, rngs=nnx.Rngs(0))

    def initial_memory(self, batch):
        return jnp.zeros((batch, 8))

    def __call__(self, memory, features, first):
        def step(memory, row):
            return self.cell(jnp.where(row[1][:, None], 0, memory), row[0])

        return jax.lax.scan(step, memory, (features, first))


class Ahead(nnx.Module):
    horizon = 2

    def __init__(self):
        self.guess = nnx.Linear(8, 1, rngs=nnx.Rngs(0))

    def __call__(self, seen):
        return {"ahead": (self.guess(seen.features)[:, 0] - seen.window.timestep.reward[2]) ** 2}


class Critic(Torso):
    def __call__(self, obs, action):
        return super().__call__(jnp.hstack([obs, action])).sum(-1)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        (
            "dqn",
            {
                "torso": Torso(),
                "core": Core(),
                "head": nnx.Linear(8, 2, rngs=nnx.Rngs(0)),
                "auxiliary": Ahead(),
            },
        ),
        ("sac", {"critic_network": Critic(), "num_critics": 3}),
        ("ppo", {"torso": Torso(), "compute_dtype": "bfloat16"}),
    ],
)
def test_every_place_takes_one_and_each_seed_has_its_own_weights(name, parts):
    agent, env = small(name, **parts)
    learner = jaxrl.make_learner(agent, env, steps=48)
    run = jax.jit(jax.vmap(lambda key: (learner.init(key), learner.run(key)[0])))
    before, after = (agent.parameters(x.agent) for x in run(jnp.stack([KEY, OTHER])))
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        if "kernel" in str(path):
            assert (old[0] != old[1]).any(), path
            assert (old != new).any(), path


def test_it_fits_and_serves_as_one_entrys_torso():
    fitted = jaxrl.fit(
        Torso(rate=0.0),
        lambda a, b: (a[:, 0] - b) ** 2,
        X,
        X[:, 0] ** 2,
        steps=99,
        learning_rate=0.03,
    )
    assert fitted.losses[-1] < fitted.losses[0]
    variables = initialize(MultiInput({"a": Torso()}), KEY, {"a": X})[1]
    assert "layers.0" in variables["params"]["FromNNX_0"]


def built(spec, **settings):
    return jaxrl.agents.a2c(spec, torso=Torso(), **settings)


def test_a_run_with_one_sweeps_resumes_in_another_process_and_exports(tmp_path):
    def command(*words):
        line = [
            sys.executable,
            "-W",
            "error::UserWarning",
            "-m",
            "jaxrl",
            *words,
            "--import",
            __name__,
        ]
        subprocess.run(line, check=True, cwd=tmp_path)

    command(
        "sweep",
        f"{__name__}:built",
        "CartPole-v1",
        "--grid=gamma=.5,.9",
        "--steps=64",
        "--confirm-seeds=0",
        "--out=run",
    )
    command("sweep", "--out=run", "--steps=128")
    command("export", "run", "--run=1", "--out=policy.jax")
    assert jaxrl.load_result(tmp_path / "run").summary["runs"][1]["steps"] == 128
