"""Games of turns that are small enough to solve by hand."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl

END = -1


@dataclass(frozen=True)
class Tree:
    """Each node is its side to move, and for each of two actions the next node and a reward.

    With `swaps`, the two sides trade their numbers in half of the games, as pgx's do.
    """

    nodes: tuple
    swaps: bool = True

    @property
    def spec(self):
        seen = spaces.Discrete(len(self.nodes) + 1)
        return jaxrl.EnvSpec(observation_space=seen, action_space=spaces.Discrete(2), turns=True)

    def _side(self, node, swap):
        return jnp.array([one[0] for one in self.nodes] + [0])[node] ^ swap

    def reset(self, key):
        swap = jax.random.randint(key, (), 0, 1 + self.swaps)
        return (jnp.int32(0), swap), jaxrl.TimeStep.start(0, to_move=self._side(0, swap))

    def step(self, key, state, action):
        node, swap = state
        # After the end it gives nonsense, which nothing may read.
        edges = np.array([one[1:] for one in self.nodes] + [((0, np.nan), (0, np.nan))])
        after, reward = jnp.asarray(edges, jnp.float32)[node, action]
        node = after.astype(jnp.int32) % (len(self.nodes) + 1)
        how = {"terminated": after == END, "to_move": self._side(node, swap)}
        return (node, swap), jaxrl.TimeStep.arrive(node, reward, **how)


# For each game, its value to the side that starts at a discount of 0.8, and that side's best move.
WIN_AT_ONCE = Tree(((0, (END, 0), (END, 1)),)), 1.0, 1
# Action 0 pays a little, but lets the other side win.
LOSS_LATER = Tree(((0, (1, 0.2), (END, 0)), (1, (END, 0), (END, 1)))), 0.0, 1
# Both actions lead to a winning move, but after action 0 it is the other side's.
MOVES_TWICE = Tree(((0, (1, 0), (2, 0)), (1, (END, 1), (END, 0)), (0, (END, 0), (END, 1)))), 0.8, 1
# Side 1 earns 1 at each of its moves for ever: v1 = 1 - 0.8 v0, and v0 = -0.8 v1.
ENDLESS = Tree(((0, (1, 0), (1, 0)), (1, (0, 1), (0, 1))))
ENDLESS_VALUE = -0.8 / (1 - 0.8**2)


@dataclass(frozen=True)
class Cards:
    """One move, which pays a card that is drawn by the `step`, `kept` as a key, or `dealt`."""

    card: str
    turns: bool = True

    @property
    def spec(self):
        both = dict.fromkeys(("observation_space", "action_space"), spaces.Discrete(2))
        return jaxrl.EnvSpec(**both, turns=self.turns)

    def reset(self, key):
        state = jax.random.key_data(key), jax.random.bernoulli(key)
        return state, jaxrl.TimeStep.start(0, to_move=0 if self.turns else None)

    def step(self, key, state, action):
        key = {"step": key, "kept": jax.random.wrap_key_data(state[0])}.get(self.card)
        card = state[1] if key is None else jax.random.bernoulli(key)
        how = {"terminated": True, "to_move": 1 if self.turns else None}
        return state, jaxrl.TimeStep.arrive(1, card == action, **how)


@dataclass(frozen=True)
class Hands:
    """Each side is dealt one of many hands, and sees only its own. The higher one wins."""

    spec = jaxrl.EnvSpec(
        observation_space=spaces.Box(0, 10**5, (1,)), action_space=spaces.Discrete(2), turns=True
    )

    def reset(self, key):
        hands = jax.random.randint(key, (2, 1), 0, 10**5)
        return hands, jaxrl.TimeStep.start(hands[0], to_move=0)

    def step(self, key, hands, action):
        reward = jnp.sign(hands[0, 0] - hands[1, 0])
        return hands, jaxrl.TimeStep.arrive(hands[1], reward, terminated=True, to_move=1)


@dataclass(frozen=True)
class Pennies:
    """One side lays a coin, which may be `shown`. The other wins the `stake` by matching it."""

    shown: bool = False
    stake: float = 1.0
    spec = jaxrl.EnvSpec(
        observation_space=spaces.Discrete(3), action_space=spaces.Discrete(2), turns=True
    )

    def reset(self, key):
        return jnp.int32(-1), jaxrl.TimeStep.start(0, to_move=0)

    def step(self, key, coin, action):
        is_over = coin >= 0
        reward = self.stake * is_over * jnp.where(action == coin, 1, -1)
        obs = 1 + action * self.shown
        return action, jaxrl.TimeStep.arrive(obs, reward, terminated=is_over, to_move=1 - is_over)


@dataclass(frozen=True)
class Parity:
    """Each side guesses whether the other's ten cards, which may be `shown`, have an odd sum."""

    shown: bool = False
    spec = jaxrl.EnvSpec(
        observation_space=spaces.Box(0, 52, (2, 10)), action_space=spaces.Discrete(2), turns=True
    )

    def reset(self, key):
        deck = jax.random.permutation(key, 52)
        return (deck, jnp.int32(0), key), jaxrl.TimeStep.start(self._seen(deck, 0), to_move=0)

    def step(self, key, state, action):
        deck, side, kept = state
        is_right = action == deck[:20].reshape(2, 10)[1 - side].sum() % 2
        how = {"terminated": side == 1, "to_move": 1 - side}
        row = jaxrl.TimeStep.arrive(self._seen(deck, 1 - side), 2.0 * is_right - 1, **how)
        return (deck, 1 - side, kept), row

    def _seen(self, deck, side):
        return jnp.roll(deck[:20].reshape(2, 10), side, 0) * jnp.array([[1], [self.shown]])
