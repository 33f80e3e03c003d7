"""The built-in agents by name. This module imports nothing, so `jaxrl list` answers at once."""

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
    "pqn": "Q(lambda) on parallel environments, without replay or a target network",
    "reinforce": "Monte Carlo policy gradient",
    "a2c": "Advantage actor-critic",
    "ppo": "Proximal policy optimisation",
    "sac": "Soft actor-critic, for continuous actions",
    "tqc": "SAC with truncated quantile critics",
    "td3": "Twin delayed deterministic policy gradient, for continuous actions",
    "deictic": "Deictic Q-learning, for tasks whose actions are places on a grid",
}
