"""DQN against two distributional agents, early in learning CartPole-v1, over 10 seeds."""

import jaxrl
from jaxrl import analysis
from jaxrl.report import write_report

if __name__ == "__main__":
    results = {
        agent: jaxrl.train(
            agent, "CartPole-v1", steps=30_000, seeds=10, out=f"runs/compare/{agent}"
        )
        for agent in ("dqn", "qrdqn", "iqn")
    }
    for agent, result in results.items():
        iqm = analysis.bootstrap_interval(analysis.iqm, result.eval_returns, vectorized=True)
        print(f"{agent}: IQM {iqm.estimate:.0f}, 95% interval {iqm.low:.0f} to {iqm.high:.0f}")
    write_report([result.folder for result in results.values()], "runs/compare.html")
    print("wrote runs/compare.html")
