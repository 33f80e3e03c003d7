"""What all the built-in agents have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxrl.agents.parts.auxiliary import Auxiliary


@dataclass(frozen=True, kw_only=True)
class Assembled:
    """The plain attributes of the `Agent` protocol. `recipe` fills in the name and settings."""

    num_envs: int
    rollout_length: int
    auxiliary: Auxiliary = field(default_factory=Auxiliary)
    name: str = "custom"
    settings: Mapping[str, Any] = field(default_factory=dict)
