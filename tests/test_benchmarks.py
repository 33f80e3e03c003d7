"""The benchmarks' instruments. Nothing here is timed."""

import sys

import pytest

from experiments.benchmarks import sides


@pytest.mark.parametrize("gigabytes", [0.0, 0.1])
def test_a_peak_is_the_commands_own_however_large_the_caller_is(gigabytes):
    ballast = b"x" * 300_000_000
    size = int(gigabytes * 1e9)
    lines, cost = sides.run([sys.executable, "-c", f"print(len(b'x' * {size}))"])
    assert lines == [str(size)]
    assert gigabytes < cost["peak_gb"] < gigabytes + 0.05 < len(ballast) / 1e9


def test_a_side_that_fails_stops_the_benchmark_with_its_message():
    with pytest.raises(SystemExit, match="failed:\nno such task"):
        sides.run([sys.executable, "-c", "raise SystemExit('no such task')"])
