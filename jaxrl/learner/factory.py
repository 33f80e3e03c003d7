"""`make_learner`: checking what a user gives for the pure learner."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Annotated, Any

from jaxrl.envs import make_env
from jaxrl.errors import UsageError
from jaxrl.learner.folding import paired
from jaxrl.learner.pure import PureLearner, count_iterations
from jaxrl.learner.searchable import check_searchable
from jaxrl.names import DATASET_SHARES
from jaxrl.replay import Dataset
from jaxrl.settings import About, check_settings, settings_of
from jaxrl.types import Agent, HostEnv, check_one_player


def make_learner(
    agent: Agent,
    env: Any,
    *,
    steps: Annotated[int | None, About(at_least=1, at_most=2**62)] = None,
    num_envs: Annotated[int | None, About(at_least=1)] = None,
    policy_lag: Annotated[int, About(at_least=0, at_most=1)] = 0,
    dataset: Dataset | None = None,
    updates: Annotated[int | None, About(at_least=1)] = None,
    dataset_share: Annotated[float | None, About(above=0, below=1)] = None,
) -> PureLearner:
    """Training as pure functions, with no files, clock or threads.

    Build the agent and the task inside a `jit`, `vmap` or `grad` to trace their float settings.

    Args:
        agent: A built agent.
        env: A JAX task, or its name. Offline it may be any task, but `evaluate` needs a JAX one.
        steps: The budget in environment steps, which is rounded up to whole iterations.
        num_envs: Environments stepped together; by default the agent's number.
        policy_lag: With 1, each rollout is collected by the policy of one iteration earlier.
        dataset: What `jaxrl.load_dataset` gave. It is a pytree; pass it to your `jit` as an
            argument, or it becomes a constant of the program.
        updates: In place of `steps`, learn offline from the data set for this many updates.
        dataset_share: With `steps`, the share of each batch that comes from the data set. For
            `rlpd` it is 0.5 by default.

    Example:
        >>> env = jaxrl.make_env("CartPole-v1")
        >>> learner = jaxrl.make_learner(jaxrl.agents.dqn(env.spec), env, steps=50_000)
        >>> state, metrics = jax.jit(learner.run)(jax.random.key(0))
        >>> learner.evaluate(jax.random.key(1), state, episodes=32).mean()
    """
    if not hasattr(agent, "learn") or isinstance(agent, type):
        raise UsageError("make_learner takes a built agent, such as jaxrl.agents.dqn(env.spec)")
    if dataset is not None and steps is not None and dataset_share is None:
        dataset_share = DATASET_SHARES.get(agent.name)
    given: dict[str, Any] = {"steps": steps, "updates": updates, "dataset_share": dataset_share}
    given |= {"num_envs": agent.num_envs if num_envs is None else num_envs}
    given |= {"policy_lag": policy_lag}
    sizes = SimpleNamespace(
        **check_settings(settings_of(make_learner), given, owner="make_learner")
    )
    if dataset is not None and not isinstance(dataset, Dataset):
        raise UsageError("make_learner takes a loaded data set; call jaxrl.load_dataset first")
    if (steps is None) == (updates is None) or (dataset is None) != (
        updates is None and dataset_share is None
    ):
        raise UsageError(
            "make_learner takes steps; or dataset and updates; or steps, dataset and dataset_share"
        )
    env, dataset = make_env(env), dataset and replace(dataset, share=sizes.dataset_share)
    if dataset is not None:
        check_one_player(env.spec)
    check_searchable(agent, env)
    agent, env = paired(agent, env)
    if sizes.updates is not None:
        if num_envs or policy_lag or dataset_share:
            raise UsageError("num_envs, policy_lag and dataset_share have no effect offline")
        return PureLearner(agent, env, 1, sizes.updates, dataset=dataset)
    if isinstance(env, HostEnv):
        raise UsageError(
            f"make_learner needs a JAX task, but {env.spec.name} is stepped by Python, as "
            "Gymnasium's are; use jaxrl.train"
        )
    iterations = count_iterations(sizes.steps or 0, sizes.num_envs * agent.rollout_length)
    return PureLearner(agent, env, sizes.num_envs, iterations, sizes.policy_lag, dataset)
