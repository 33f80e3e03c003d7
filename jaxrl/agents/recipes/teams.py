"""MAPPO, VDN and QMIX: PPO with a central critic, and DQN with a mixer."""

from dataclasses import replace
from typing import Annotated, Any

import flax.linen as nn

from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.q_learning.targets import Greedy
from jaxrl.agents.q_learning.value_models import Scalar
from jaxrl.agents.recipes import common, networks, policy_gradient, q_learning
from jaxrl.agents.recipes.blueprint import Node, own, part
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.agents.teams import views
from jaxrl.agents.teams.mixing import MixedQLearning, MixingHead
from jaxrl.networks.mixers import QMixer, SumMixer
from jaxrl.replay.samplers import Together
from jaxrl.settings import count
from jaxrl.types import EnvSpec

_TEAM: dict[str, Any] = {
    "example": "JaxMARL/MPE_simple_spread_v3",
    "addons": (common.REDO, common.RESETS, common.RND),
    "seen_as": views.team_spec,
}
# The others' random actions are in a longer return, and would be taken for the team's own.
_MIXED = q_learning.DEFAULTS | {"n_step": 1, "epsilon_repeat": 1, "double_q": True}
_PLAYERS = part(lambda spec: len(spec.players))


@recipe(policy_gradient.PPO_DEFAULTS, **_TEAM)
def mappo() -> Node:
    """Multi-agent PPO (Yu et al., 2022): `ppo` for a team, whose critic sees every player.

    The critic gives one value for the team. A built `torso` or `head` is the actor's.
    """
    agent, whole = policy_gradient.proximal(), networks.ENCODER
    actor = policy_gradient.actor_for(part(views.OwnView.of, encoder=networks.ACTOR_ENCODER))
    torso = policy_gradient.torso_for(whole).but(example=part(views.central_example, encoder=whole))
    central = part(views.CentralTorso, torso=torso, players=_PLAYERS)
    critic = agent["networks"]["networks"]["critic"].but(torso=central)
    other = agent["networks"]["critic"].but(torso=central)
    both = part(policy_gradient.apart, actor=actor, critic=critic)
    return agent.but(
        networks=agent["networks"].but(networks=both, critic=other),
        epochs=agent["epochs"].but(group=_PLAYERS),
        acting=views.present_players,
    )


def _in_teams(loop: ReplayLoop, spec: EnvSpec) -> ReplayLoop:
    """The loop whose batches hold `batch_size` whole teams."""
    size = len(spec.players)
    storage = replace(loop.storage, sampler=Together(loop.storage.sampler, size))
    return replace(loop, storage=storage, batch_size=loop.batch_size * size)


def _mixed(mixer: Node) -> Node:
    encoder = part(views.OwnView.of, encoder=networks.ENCODER)
    head = part(MixingHead, own=q_learning.Q_HEAD, mixer=mixer, players=_PLAYERS)
    model = part(Scalar, loss=q_learning.SCALAR_LOSS)
    agent = q_learning.from_replay(MixedQLearning, head, model, Greedy())
    return agent.but(
        network=networks.network(head, networks.torso_for(encoder), encoder),
        model=model,
        loop=part(_in_teams, loop=common.REPLAY_LOOP.but(hindsight=None)),
        rescale_values=False,
        munchausen_online=False,
    )


@recipe(_MIXED, **_TEAM)
def vdn() -> Node:
    """Value decomposition (Sunehag et al., 2018): `dqn` on the sum of the players' values."""
    return _mixed(SumMixer())


def _q_mixer(
    width: Annotated[int, count("The width of the mixing layer.")] = 32,
    hidden: Annotated[int, count("The width of the networks that make the mixer's weights.")] = 64,
) -> nn.Module:
    return QMixer(width, hidden)


@recipe(_MIXED, **_TEAM)
def qmix() -> Node:
    """QMIX (Rashid et al., 2018): `vdn` with a monotonic mixer that reads the team's state."""
    given = own(
        "mixer", nn.Module, "A Flax module from values `[R, P]` and states `[R, S]` to `[R]`."
    )
    return _mixed(given.or_else(part(_q_mixer, "mixer_")))
