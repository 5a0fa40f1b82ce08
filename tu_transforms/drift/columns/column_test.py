"""The two-sample test of each column."""

import numpy as np
from scipy import special

from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, INSIDE, MISSING, UNSEEN
from tu_transforms.drift.shares import cohens_h, signed_roots
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.window_tests import Outcome

FINDINGS = ("missing", "unseen", "range", "distribution")

_ENOUGH = np.array([100, 100, 100, 10])
"""One hour of one segment knows little about a rare class that is suddenly common. For each finding: with fewer
records of the window's classes than this, a gross move is held against those of all hours and segments."""
_GROSS_EFFECTS = 0.5, 0.5, 0.5, 1
_SETS = (
    [[MISSING]],
    [[UNSEEN]],
    [BELOW, ABOVE, BELOW[:1], ABOVE[-1:]],
    [
        *([cell] for cell in INSIDE),
        *(range(BELOW.start, cut) for cut in INSIDE[1:]),
        *(range(cut, CELLS) for cut in INSIDE[1:]),
        INSIDE[5:-5],
    ],
)
"""For each finding, the sets of cells whose shares are compared."""
_MEMBERS = np.array([np.isin(np.arange(CELLS), cells) for sets in _SETS for cells in sets], np.float64).T
_SIZES = np.array([len(sets) for sets in _SETS])
_STARTS = np.cumsum(_SIZES) - _SIZES
_RISES_ONLY = slice(_STARTS[1], _STARTS[3])


def column_test(summary: Summary, baseline: Baseline) -> Outcome:
    """Return arrays (columns, findings): the largest move in the share of a set of cells, and its p-value.

    A share has to differ from two expectations: that of all calibration records, and that of the window's own mix of
    classes. By the first alone a change in class shares would move every column. By the second alone a broken
    column, which changes the predictions, would move the innocent ones. The p-values allow for all sets and findings.
    """
    shares, widest = summary.shares, baseline.strata.widest
    found, overall, by_class, by_any_class = (
        np.clip(cells.reshape(-1, CELLS) @ _MEMBERS, 0, 1)
        for cells in (
            summary.sums["cells"] / summary.count,
            baseline.usual("cells"),
            *(shares @ source.means("cells") for source in (baseline, widest)),
        )
    )
    is_thin = np.repeat(baseline.effective_size(shares) < _ENOUGH, _SIZES)
    is_borrowed = is_thin & (np.abs(cohens_h(found, by_any_class)) >= np.repeat(_GROSS_EFFECTS, _SIZES))
    by_class = np.where(is_borrowed, by_any_class, by_class)
    sizes = np.where(is_borrowed, widest.effective_size(shares), baseline.effective_size(shares))
    one, other = cohens_h(found, overall), cohens_h(found, by_class)
    effects = np.minimum(np.abs(one), np.abs(other)) * (one * other > 0)
    effects[:, _RISES_ONLY] *= one[:, _RISES_ONLY] > 0
    best = np.stack([part.argmax(axis=1) for part in np.split(effects, _STARTS[1:], axis=1)], axis=1) + _STARTS
    chosen = np.arange(len(best))[:, None], best
    scores = np.minimum(
        np.abs(signed_roots(found[chosen], summary.count, overall[chosen], baseline.size)),
        np.abs(signed_roots(found[chosen], summary.count, by_class[chosen], sizes[chosen])),
    )
    p_values = np.minimum(2 * len(FINDINGS) * _SIZES * special.ndtr(-scores), 1)
    return Outcome(np.where(effects[chosen] > 0, p_values, 1), effects[chosen])
