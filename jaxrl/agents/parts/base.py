"""What all the built-in agents have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxrl.agents.parts.auxiliary import Auxiliary
from jaxrl.types import EnvSpec


@dataclass(frozen=True)
class Origin:
    """What a built-in agent was made from, besides its settings.

    Attributes:
        parts: The built parts that it was given.
        idle: The settings that it was given and has no use for on this task, and why.
        given: The names of the keywords that it was given.
    """

    spec: EnvSpec
    parts: Mapping[str, Any]
    idle: Mapping[str, str]
    given: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Assembled:
    """The plain attributes of the `Agent` protocol. `recipe` fills in the last three."""

    num_envs: int
    rollout_length: int
    auxiliary: Auxiliary = field(default_factory=Auxiliary)
    name: str = "custom"
    settings: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = field(default=None, compare=False, repr=False)
