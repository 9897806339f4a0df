"""When `callback_workers` would gain, from the costs of a page in microseconds."""

import pytest

from crawlkit.engine.user_code.advice import estimated_gain


@pytest.mark.parametrize(
    ("elapsed", "cpu", "in_callbacks", "cores", "gains"),
    [
        pytest.param(700, 700, 150, 16, False, id="light pages"),
        pytest.param(400, 400, 300, 16, False, id="light pages that are mostly callback"),
        pytest.param(6000, 6000, 5000, 2, True, id="heavy pages"),
        pytest.param(6000, 6000, 5000, 1, False, id="one core"),
        pytest.param(6000, 700, 5000, 4, True, id="blocking calls"),
        pytest.param(10_000, 6000, 5000, 16, False, id="waiting for the host's pace"),
    ],
)
def test_gain(elapsed, cpu, in_callbacks, cores, gains):
    gain = estimated_gain(
        elapsed=elapsed, cpu=cpu, in_callbacks=in_callbacks, handover=300, cores=cores
    )
    assert (gain > 1.25) == gains
