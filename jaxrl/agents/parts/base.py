"""What all the built-in agents have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Assembled:
    """The plain attributes of the `Agent` protocol. `recipe` fills in the name and settings."""

    num_envs: int
    rollout_length: int
    name: str = "custom"
    settings: Mapping[str, Any] = field(default_factory=dict)
