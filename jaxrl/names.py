"""The built-in agents and tasks by name. It imports nothing, so `jaxrl list` answers at once."""

AGENTS = {
    "dqn": "Deep Q-learning from replay",
    "c51": "Categorical return distributions on a fixed support",
    "qrdqn": "Quantile regression at fixed fractions",
    "iqn": "Implicit quantile networks: sampled fractions",
    "fqf": "Fully parameterised quantile function: learned fractions",
    "mdqn": "Munchausen DQN",
    "miqn": "Munchausen IQN",
    "rainbow": "C51 with double Q, duelling, noisy layers, n-step returns and priorities",
    "r2d2": "Recurrent Q-learning from replayed sequences",
    "btr": "Beyond The Rainbow: Munchausen IQN with Rainbow's parts and a residual torso",
    "bbf": "Bigger, Better, Faster: C51 with self-prediction and resets, for few steps",
    "pqn": "Q(lambda) on parallel environments, without replay or a target network",
    "reinforce": "Monte Carlo policy gradient",
    "a2c": "Advantage actor-critic",
    "ppo": "Proximal policy optimisation",
    "impala": "Actor-critic on V-trace, which allows for a policy lag",
    "sac": "Soft actor-critic",
    "crossq": "SAC with batch renormalisation in place of target networks",
    "droq": "SAC with dropout critics and 20 updates a step",
    "xqc": "SAC with batch norm, unit weights and categorical critics",
    "flashsac": "XQC's parts with residual blocks and repeated exploration noise",
    "rlpd": "SAC with ten critics, which learns online from a data set and its own steps",
    "mpo": "Maximum a posteriori policy optimisation, for continuous or discrete actions",
    "tqc": "SAC with truncated quantile critics",
    "td3": "Twin delayed deterministic policy gradient, for continuous actions",
    "mappo": "PPO for a team of players, with a critic that sees them all",
    "vdn": "DQN for a team of players, on the sum of their values",
    "qmix": "DQN for a team of players, on a monotonic mix of their values",
    "alphazero": "Search in the task itself, with self-play in a game of turns",
    "muzero": "Search in a learned model, with self-play in a game of turns",
    "deictic": "Deictic Q-learning, for tasks whose actions are places on a grid",
    "bc": "Offline: behaviour cloning",
    "td3bc": "Offline: TD3 that stays close to the data's actions",
    "iql": "Offline: implicit Q-learning",
    "cql": "Offline: conservative Q-learning on QR-DQN, for discrete actions",
}
OFFLINE_AGENTS = "bc", "td3bc", "iql", "cql"
TEAM_AGENTS = "mappo", "vdn", "qmix"
SEARCH_AGENTS = "alphazero", "muzero"
DATASET_SHARES = {"rlpd": 0.5}  # The agents that need a data set beside their own steps.

TASKS = {
    "CartPole-v1": "Balance a pole on a cart",
    "Acrobot-v1": "Swing the tip of a double pendulum above a line",
    "MountainCar-v0": "Rock a weak car out of a valley",
    "MountainCarContinuous-v0": "Rock a weak car out of a valley, paying for a continuous force",
    "Pendulum-v1": "Swing a pendulum up and hold it there with a continuous torque",
    "DeepSea-v0": "Find the one path in 2**size that pays, against a cost for trying",
    "BitFlip-v0": "Flip one bit a step until all match a goal; only then is a step free",
    "MinAtar/Asterix-v1": "Collect treasure and dodge enemies, on 10x10 pixels",
    "MinAtar/Breakout-v1": "Break bricks with a ball and a paddle, on 10x10 pixels",
    "MinAtar/Freeway-v1": "Cross eight lanes of traffic, on 10x10 pixels",
    "MinAtar/Seaquest-v1": "Rescue divers and shoot enemies, on 10x10 pixels",
    "MinAtar/SpaceInvaders-v1": "Shoot waves of aliens, on 10x10 pixels",
    "BlockArrange/Pair-v0": "Put two blocks side by side on a grid",
    "BlockArrange/Row-v0": "Put three blocks in a row on a grid",
    "BlockArrange/Look-v0": "Pick up the block that a cue names",
    "BlockArrange/LookStrict-v0": "Pick up the block that a cue names, at the first try",
    "Probe/Constant-v0": "One step that pays 1",
    "Probe/Value-v0": "One step that pays its observation, -1 or 1",
    "Probe/Discount-v0": "Two steps, of which the second pays 1",
    "Probe/TimeLimit-v0": "One state that pays 1 for ever, cut after 5 steps",
    "Probe/Bandit-v0": "One step whose best action depends on the observation",
    "Probe/Counter-v0": "Observations 0, 1, 2, 3; each step pays 1",
    "Probe/Distribution-v0": "One step whose reward has a known distribution",
    "Probe/Risk-v0": "A safe arm, and a risky one of higher mean",
    "Probe/Recall-v0": "Repeat a cue at the tenth step",
    "Probe/MaskedRecall-v0": "Recall with an action mask and dict observations",
}

SUITE_EXAMPLES = {
    "Craftax/Classic-Symbolic-v1": "Craftax",
    "Jumanji/Snake-v1": "Jumanji",
    "Playground/CartpoleBalance": "MuJoCo Playground",
    "Gymnax/Catch-bsuite": "gymnax",
    "Pgx/2048": "pgx's games for one player",
    "Pgx/connect_four": "pgx's games of turns",
    "JaxMARL/MPE_simple_spread_v3": "JaxMARL's tasks for several players",
    "EnvPool/CartPole-v1": "EnvPool",
    "MiniGrid-DoorKey-5x5-v0": "MiniGrid",
    "ALE/Pong-v5": "Atari",
    "LunarLander-v3": "Any other Gymnasium id",
}


def builtin_name(name: str) -> str | None:
    """The built-in task that `name` spells in any case, or None."""
    return next((task for task in TASKS if task.lower() == name.lower()), None)
