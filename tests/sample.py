"""The agents that stand for the others where a test is slow to compile."""

import pytest

# One of each family, and the Q agents with a memory, a support and sampled fractions.
SAMPLE = {"r2d2", "rainbow", "iqn", "pqn", "a2c", "sac", "deictic"}


def others_extended(names):
    """A test's parameters, of which `make test` runs those in the sample."""
    return [
        pytest.param(name, marks=[pytest.mark.extended] * (name not in SAMPLE)) for name in names
    ]
