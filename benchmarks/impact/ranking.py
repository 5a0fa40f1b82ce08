"""How often the broken column is named first, in windows of 200 records."""

from benchmarks.impact.subjects import FAULTS

WINDOW, REPEATS, LEAST_CHANGE = 200, 2, 0.05


def cases(subject, random):
    """Yield a row for each fault in one of the eight most important columns that changes 5% of predictions."""
    usual = subject.calibration[0][:2000]
    spread = usual.std(axis=0, dtype=float).round(9)

    def changed(x, other):
        return (subject.forward(x).argmax(axis=1) != subject.forward(other).argmax(axis=1)).mean()

    def moved_far(x, columns):
        x = x.copy()
        x[:, columns] += 3 * spread[columns]
        return x

    # Decoys move further than most faults do. They are the columns in which that changes the fewest predictions.
    harmless = sorted(spread.nonzero()[0], key=lambda column: changed(usual, moved_far(usual, [column])))
    for setting in ("clean", "natural drift", "decoys") * REPEATS:
        for column, fault in ((column, fault) for column in subject.by_importance[:8] for fault in FAULTS):
            pool = subject.later[random.integers(len(subject.later))] if setting == "natural drift" else subject.clean
            x = pool[0][random.choice(len(pool[0]), WINDOW, replace=False)]
            if setting == "decoys":
                x = moved_far(x, [other for other in harmless if other != column][:2])
            if changed(x, broken := subject.broken(x, column, fault)) >= LEAST_CHANGE:
                names = [found["name"] for found in subject.row(broken)["columns"]]
                yield {"model": subject.name, "setting": setting, "first": names[:1] == [f"x[{column}]"]}
