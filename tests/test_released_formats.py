"""Results saved by a release must open in every later one. Never regenerate these folders."""

from pathlib import Path

import pytest
from models import assert_matches, line_model, line_posterior

import botorch_bed as bed

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("name", ["result-1-emulator", "result-1-mixture"])
def test_a_released_result_still_gives_its_posterior(name):
    result, y = bed.load_result(SAVED / name, line_model()), [0.5, -1.0]
    # Too few simulations to refine with, so this is what the saved weights say.
    posterior = result.posterior(y, max_simulations=50)
    assert result.history
    assert_matches(posterior, *line_posterior(result.design, y))
