"""What a column does to the predictions in the cells that could not be tried."""

import numpy as np
import pytest

from tu_transforms.drift.cells import CELLS, UNSEEN
from tu_transforms.fitting.watching.influence import _complete


def test_an_unseen_code_counts_as_a_random_known_one():
    changed = np.full(CELLS, np.nan)
    counts = np.zeros(CELLS)
    changed[UNSEEN + 1 : UNSEEN + 3] = 0.0, 1.0
    counts[UNSEEN + 1 : UNSEEN + 3] = 98, 2
    _complete(changed, counts)
    assert changed[UNSEEN] == pytest.approx(0.02, abs=1e-6)
    assert changed[-1] == 1
