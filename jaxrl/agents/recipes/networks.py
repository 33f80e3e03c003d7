"""The blueprint of a network: its encoder, torso, memory core and head."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.recipes.blueprint import Chosen, Condition, Node, Part, given, keyword, own, part
from jaxrl.networks.architectures import architecture
from jaxrl.networks.cores import GRUCore, IdentityCore, LSTMCore, TransformerCore
from jaxrl.networks.network import Network
from jaxrl.networks.observations import Encoder, can_normalize
from jaxrl.networks.torsos import default_torso
from jaxrl.settings import About, count
from jaxrl.types import EnvSpec

OWN_TORSO = own("torso", nn.Module, "Any Flax module, from a batch of observations to features.")
OWN_HEAD = own("head", nn.Module, "A Flax module in place of the agent's own head.")
ACTIVATION = keyword(
    "activation",
    "relu",
    About("The activation of the hidden layers. A named network's torso keeps its own."),
    Literal["relu", "tanh", "selu", "gelu", "silu", "elu"],
)
_PRECISION = About("The type that the torso and the head compute in. Parameters stay float32.")
_DTYPE = keyword("compute_dtype", "float32", _PRECISION, Literal["float32", "bfloat16"])


def _encoder(
    spec: EnvSpec,
    torso: nn.Module | None,
    frame_stack: Annotated[int, count("How many recent observations the network sees.", 1000)] = 1,
    detect_channels: Annotated[
        bool, About("Read stacked images as channels first where their shape says so.")
    ] = True,
    normalize_observations: Annotated[
        bool, About("Standardise observations by their running mean and deviation.")
    ] = False,
    critic_only: Annotated[
        tuple[str, ...] | None, About("Hide these entries of a dict observation from the actor.")
    ] = None,
) -> Encoder:
    space, detects = spec.observation_space, detect_channels and torso is None
    return Encoder(space, frame_stack, normalize_observations, critic_only or (), detects)


_NO_NUMBERS = Condition(
    lambda chosen: not can_normalize(chosen.spec.observation_space),
    "on observations that are all discrete, flags or pixels",
    harmless=True,
)
ACTOR_ENCODER = part(_encoder).unless(_NO_NUMBERS, "normalize_observations")
ENCODER = ACTOR_ENCODER.but(critic_only=None)


def torso_for(encoder: Part) -> Part:
    """The torso that suits what an encoder gives."""
    return part(default_torso, example=part(Encoder.example, self=encoder), activation=ACTIVATION)


def _named_torso(network: str, layer_norm: bool) -> nn.Module:
    torso = architecture(network).torso
    return torso.clone(layer_norm=True) if layer_norm else torso


DEFAULT_TORSO = torso_for(ENCODER)
_NAMED = replace(
    given("network", About("Use the network of this name in place of the default torso."), str),
    holds=lambda chosen: chosen.network,
    reason="with a named network",
)
_NO_NORMS = Condition(
    lambda chosen: not architecture(chosen.network).takes_layer_norm, "with the network {network}"
)
_NAMED_TORSO = part(_named_torso, layer_norm=_NO_NORMS.choose(False, DEFAULT_TORSO["layer_norm"]))


def _head_widths(
    network: str | None,
    torso: nn.Module | None,
    default: tuple[int, ...],
    head_hidden: Annotated[
        tuple[int, ...] | None, count("The widths of the head's hidden layers.")
    ] = None,
) -> tuple[int, ...]:
    if head_hidden is not None:
        return head_hidden
    return architecture(network).head_hidden if network and torso is None else default


def head(make: Any, widths: Node = (), **nodes: Node) -> Part:
    """A head, whose hidden widths are those given, else the named network's, else `widths`."""
    return part(make, hidden=part(_head_widths, default=widths), activation=ACTIVATION, **nodes)


def _core(
    memory: str,
    size: Annotated[int, count("The width of the memory core.")] = 64,
    window: Annotated[int, count("How many steps the transformer core looks back over.")] = 16,
) -> nn.Module:
    if memory == "transformer":
        return TransformerCore(size, window=window)
    return {"gru": GRUCore, "lstm": LSTMCore}[memory](size)


def _remembers(chosen: Chosen) -> bool:
    if chosen.core is None:
        return chosen.memory is not None
    return bool(jax.tree.leaves(jax.eval_shape(lambda: chosen.core.initial_memory(1))))


MEMORY = Condition(_remembers, "with memory", "without memory")
_KIND = given(
    "memory",
    About("The kind of memory core. With `none` the network is feed-forward."),
    Literal["gru", "lstm", "transformer"],
)
_RECURRENT = Condition(lambda chosen: chosen.memory != "transformer", "without a transformer")
_CORE = own("core", nn.Module, "A built memory core, in place of `memory`.").or_else(
    _KIND.choose(part(_core, "memory_").unless(_RECURRENT, "window"), IdentityCore())
)


def network(head: Node, torso: Node = DEFAULT_TORSO, encoder: Node = ENCODER) -> Part:
    """A network with the user's torso, else the named one, else this one."""
    torso = OWN_TORSO.or_else(_NAMED.choose(_NAMED_TORSO, torso))
    parts = {"encoder": encoder, "torso": torso, "core": _CORE, "head": head}
    dtype = part(lambda name: jnp.dtype(name), name=_DTYPE)
    return part(Network, **parts, dtype=dtype).also(ACTIVATION)
