"""Run `jaxrl.check` on built-in agents, by default all, in both loops. A fault exits with 1."""

import sys

import jaxrl
from experiments import publishing

if __name__ == "__main__":
    passed = True
    for agent in sys.argv[1:] or jaxrl.agents.__all__:
        row = {"Agent": f"`{agent}`"}
        for loop, host in {"Compiled loop": False, "Host loop": True}.items():
            findings = jaxrl.check(agent, host=host)
            print(f"{agent}, {loop.lower()}\n{findings}\n", flush=True)
            right = sum(one.status == "ok" for one in findings.findings)
            row[loop] = f"{right} right" + "".join(f", {name} wrong" for name in findings.wrong)
            passed &= bool(findings)
        publishing.record("correctness.md", "checks", {agent: row})
    sys.exit(not passed)
