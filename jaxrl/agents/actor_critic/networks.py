"""The layers of an actor-critic's networks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import flax.linen as nn
import jax

from jaxrl.agents.actor_critic.actions import Actions, DiscreteActions
from jaxrl.agents.actor_critic.ensemble import Ensemble, OwnEnsemble
from jaxrl.errors import UsageError
from jaxrl.networks.cores import ActionCore, IdentityCore
from jaxrl.networks.heads import PolicyHead
from jaxrl.networks.layers import KERNEL_INIT
from jaxrl.networks.network import Network
from jaxrl.networks.normalized import BatchNorms, NormalizedMLP
from jaxrl.networks.torsos import MLP
from jaxrl.settings import About, count

HIDDEN = 256, 256


@dataclass(frozen=True)
class DenseLayers:
    """Makes the dense layers of the actor and of each critic."""

    activation: str
    norms: BatchNorms | None = None
    residual: Annotated[bool, About("Make each hidden width a residual block.")] = False
    orthogonal_init: Annotated[
        bool, About("Start the weights of the hidden layers as orthogonal matrices.")
    ] = False

    def __call__(
        self, hidden: tuple[int, ...], layer_norm: bool, dropout: float | None = None
    ) -> nn.Module:
        init = nn.initializers.orthogonal() if self.orthogonal_init else KERNEL_INIT
        if not (self.norms or self.residual or dropout is not None):
            return MLP(hidden, self.activation, layer_norm, kernel_init=init)
        if self.residual and len(set(hidden)) != 1:
            raise UsageError(
                f"residual blocks need one width, as in 128,128, but these are {hidden}"
            )
        extras = self.norms, dropout, self.residual
        return NormalizedMLP(hidden, self.activation, layer_norm, *extras, kernel_init=init)


def actor_torso(default: nn.Module, layers: DenseLayers, layer_norm: bool) -> nn.Module:
    """The default torso, or on a vector these layers at its widths."""
    return layers(default.hidden, layer_norm) if isinstance(default, MLP) else default


def critic_torso(default: nn.Module) -> nn.Module:
    """The default torso, or none on a vector, which the action joins at the first layer."""
    return MLP(()) if isinstance(default, MLP) else default


def actor_head(
    actions: Actions, kind: Callable[..., nn.Module], hidden: tuple[int, ...], activation: str
) -> nn.Module:
    """Logits for discrete actions, and else a head of this kind."""
    if isinstance(actions, DiscreteActions):
        return PolicyHead(actions.code_size, hidden=hidden, activation=activation)
    return kind(actions.centre.shape[1:], hidden=hidden, activation=activation)


def ensemble(
    actions: Actions,
    layers: DenseLayers,
    hidden: tuple[int, ...] | None,
    layer_norm: bool,
    outputs: int = 1,
    num_critics: Annotated[int, count("How many critics the ensemble has.")] = 2,
    critic_hidden: Annotated[
        tuple[int, ...] | None,
        count("The widths of each critic's dense layers. By default they are those of hidden."),
    ] = None,
    critic_dropout: Annotated[
        float | None, About("The share of the critics' units that is dropped.", at_least=0, below=1)
    ] = None,
    critic_layer_norm: Annotated[bool, About("Put layer norm in the critics alone.")] = False,
    critic_scale: Annotated[
        float | None, About("Multiply the outputs of the critics by this.", above=0)
    ] = None,
) -> Ensemble:
    """The critics' head, in which each gives `outputs` numbers for an action."""
    each = layers(
        critic_hidden or hidden or HIDDEN, layer_norm or critic_layer_norm, critic_dropout
    )
    each_action = actions.code_size if isinstance(actions, DiscreteActions) else None
    together = isinstance(each, MLP) or num_critics > 2
    return Ensemble(each, num_critics, outputs, each_action, together=together, scale=critic_scale)


def own_ensemble(
    actions: Actions, critic_network: nn.Module, num_critics: int, outputs: int, example: Any
) -> OwnEnsemble:
    """The critics' head for a user's module, which reads observations like `example`, if given."""
    each_action = actions.code_size if isinstance(actions, DiscreteActions) else None
    leaves, structure = jax.tree.flatten(example)
    form = None if example is None else (tuple(leaves), structure)
    return OwnEnsemble(
        critic_network, num_critics, outputs, each_action, together=True, example=form
    )


def reading_actions(network: Network, actions: Actions, name: str) -> Network:
    """The network, whose core, if any, also reads the latest action and goes by this name."""
    if isinstance(network.core, IdentityCore):
        return network
    return replace(
        network, core=ActionCore(network.core, actions.encode, actions.code_size), core_name=name
    )
