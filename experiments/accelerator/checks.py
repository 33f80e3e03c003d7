"""Whether training is right on this device. Each part yields names and results."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

import jaxrl
from jaxrl import losses

Lines = Iterator[tuple[str, str]]

FAILED = "FAILED"
_TOLERANCE = 1e-3  # Of the largest entry.
_AGREEMENT_TASKS = {
    "dqn": "MinAtar/Breakout-v1",
    "iqn": "CartPole-v1",
    "ppo": "CartPole-v1",
    "sac": "Pendulum-v1",
}


def _verdict(holds: Any, measured: str) -> str:
    return f"{'ok' if holds else FAILED}: {measured}"


def probes(agents: Sequence[str], is_small: bool) -> Lines:
    """Every agent learns the tasks of `jaxrl.check`. Threads let them compile side by side."""
    with ThreadPoolExecutor(1 if is_small else 8) as threads:
        for agent, findings in zip(agents, threads.map(jaxrl.check, agents), strict=True):
            right = sum(one.status == "ok" for one in findings.findings)
            wrong = "".join(f", {name} wrong" for name in findings.wrong)
            if right or wrong:  # No probe applies to an agent that only imitates.
                yield agent, _verdict(findings, f"{right} right{wrong}")


def largest_difference(ours: Any, reference: Any) -> float:
    """Between two pytrees, as a share of the reference's largest entry. NaN counts as infinite."""
    a, b = (
        np.concatenate([np.ravel(x) for x in jax.tree.leaves(one)]) for one in (ours, reference)
    )
    return float(np.nan_to_num(np.abs(a - b).max() / np.abs(b).max(), nan=np.inf))


def _against_cpu(function: Any, *arguments: Any) -> str:
    with jax.default_matmul_precision("highest"):
        ours, reference = (
            jax.device_get(jax.jit(function)(*jax.device_put(arguments, device)))
            for device in (jax.devices()[0], jax.devices("cpu")[0])
        )
    loss, gradient = map(largest_difference, ours, reference)
    return _verdict(
        max(loss, gradient) < _TOLERANCE, f"loss within {loss:.0e}, gradient within {gradient:.0e}"
    )


def agreement(agents: Sequence[str], is_small: bool) -> Lines:
    """Losses and gradients equal the CPU's, which takes other code for several operations."""
    arrays = np.random.default_rng(0).random((3, 64, 32), np.float32)
    yield (
        "quantile loss",
        _against_cpu(jax.value_and_grad(lambda *x: losses.quantile_huber(*x).mean()), *arrays),
    )
    for name in [one for one in _AGREEMENT_TASKS if one in agents]:
        env = jaxrl.make_env(_AGREEMENT_TASKS[name])
        once = (
            {"epochs": 1, "minibatches": 1}
            if name == "ppo"
            else {"warmup_steps": 0, "updates_per_rollout": 1, "replay_capacity": 256}
        )
        # After one plain step of size 1, the change in the weights is the gradient.
        agent = getattr(jaxrl.agents, name)(
            env.spec, tuned=False, optimizer=optax.sgd(1.0), num_envs=8, rollout_length=8, **once
        )
        learner = jaxrl.make_learner(agent, env, steps=1000)

        def update(state: Any, rollout: Any, learner: Any = learner) -> Any:
            after, metrics = learner.learn(state, rollout, 0)
            weights = (learner.agent.parameters(one.agent) for one in (state, after))
            return metrics["loss"], jax.tree.map(jax.numpy.subtract, *weights)

        start = jax.jit(lambda key, learner=learner: learner.collect(learner.init(key), 0))
        yield name, _against_cpu(update, *start(jax.random.key(0)))


def bfloat16(agents: Sequence[str], is_small: bool) -> Lines:
    """Networks that compute in bfloat16 still learn."""
    task, steps, least = (
        ("Probe/Bandit-v0", 8000, 0.9) if is_small else ("CartPole-v1", 200_000, 400)
    )
    for name in [one for one in ("ppo",) if one in agents]:
        result = jaxrl.train(
            name,
            task,
            compute_dtype="bfloat16",
            steps=steps,
            seeds=1 if is_small else 3,
            progress=False,
        )
        score = np.median(result.eval_returns)
        yield f"{name} on {task}", _verdict(score >= least, f"return {score:.3g}")


def resume(agents: Sequence[str], is_small: bool) -> Lines:
    """Whether a run that is stopped and resumed equals an unbroken one. It need not, on a GPU."""

    def stop(line: dict[str, Any]) -> None:
        if line["step"] == 2048:
            raise KeyboardInterrupt

    for name in [one for one in ("dqn", "ppo") if one in agents]:
        settings = {"prioritized": True} if name == "dqn" else {}
        options = {"steps": 4096, "log_every": 1024, "eval_episodes": 0, "progress": False}
        train = partial(jaxrl.train, name, "CartPole-v1", **settings, **options)
        with tempfile.TemporaryDirectory() as folder:
            try:
                train(out=folder, callback=stop)
            except KeyboardInterrupt:
                resumed = train(out=folder).policy().parameters
            whole = train()
            difference = largest_difference(resumed, whole.policy().parameters)
        exact = "exact" if difference == 0 else f"not exact, within {difference:.0e}"
        yield name, _verdict(difference == 0 or (not is_small and np.isfinite(difference)), exact)


PARTS = {"probes": probes, "agreement": agreement, "bfloat16": bfloat16, "resume": resume}
