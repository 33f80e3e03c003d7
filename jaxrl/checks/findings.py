"""What a check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One property of an agent or a task, and what was measured of it."""

    name: str
    status: Literal["ok", "wrong", "skipped"]
    detail: str

    @staticmethod
    def judge(name: str, holds: object, measured: str, advice: str) -> "Finding":
        """A finding that gives its advice only if it is wrong."""
        if holds:
            return Finding(name, "ok", measured)
        return Finding(name, "wrong", f"{measured}; {advice}")


@dataclass(frozen=True)
class Findings:
    """All of a check's findings. They are true if none is wrong."""

    findings: tuple[Finding, ...]

    @property
    def wrong(self) -> list[str]:
        """The names of those that are wrong."""
        return [one.name for one in self.findings if one.status == "wrong"]

    def __bool__(self) -> bool:
        return not self.wrong

    def __str__(self) -> str:
        return "\n".join(f"{one.status:<8}{one.name:<22}{one.detail}" for one in self.findings)
