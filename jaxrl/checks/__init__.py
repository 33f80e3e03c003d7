"""Finding faults in an agent or a task before they reach a result."""

from typing import Any

from jaxrl.checks.agent import check_agent
from jaxrl.checks.findings import Finding, Findings
from jaxrl.checks.task import check_task
from jaxrl.envs import make_env
from jaxrl.envs.players.lineup import joint_task
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.runs.launch.cache import compilation_cache

__all__ = ["Finding", "Findings", "check"]


@compilation_cache()
def check(
    agent: Any = None,
    env: Any = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    host: bool = False,
    **settings: Any,
) -> Findings:
    """Train an agent on tasks whose values are known, and test a task against the contract.

    Args:
        agent: A function that builds an agent, its name, or `module:function`. It is built again
            for each probe, with small and quick settings wherever it takes them.
        env: A task, or whatever `make_env` takes. The probes then use its kind of actions.
        steps: On each probe; by default 500 iterations, and 2000 if anything seems wrong.
        seed: Of the training and the episodes.
        host: Run the probes as Gymnasium tasks, through the host loop.
        **settings: The agent's.

    Returns:
        The findings, which are true if none failed and print as a table.

    Example:
        >>> findings = jaxrl.check("dqn", "CartPole-v1")
        >>> assert findings, findings
    """
    if agent is None and env is None:
        raise UsageError("name an agent, a task or both, as in: jaxrl check dqn CartPole-v1")
    try:
        env = None if env is None else make_env(env)
    except EnvFailure as error:
        return Findings((Finding("task steps", "wrong", str(error)),))
    found = [] if env is None else check_task(joint_task(env), seed)
    if agent is not None:
        found += check_agent(agent, env, settings, steps=steps, seed=seed, host=host)
    return Findings(tuple(found))
