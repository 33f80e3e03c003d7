"""Run `jaxrl.check` on built-in agents, by default all, in both loops. A fault exits with 1."""

import sys

import jaxrl

if __name__ == "__main__":
    passed = True
    for agent in sys.argv[1:] or jaxrl.agents.__all__:
        for host in [False] if agent == "alphazero" else [False, True]:  # It needs a JAX task.
            findings = jaxrl.check(agent, host=host)
            print(f"{agent}, {'host' if host else 'compiled'} loop\n{findings}\n", flush=True)
            passed &= bool(findings)
    sys.exit(not passed)
