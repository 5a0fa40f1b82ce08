"""The join against a plain statement of its rules, in any order and any batches."""

import collections

import numpy as np
import pyarrow as pa
import pytest

from tu_transforms.drift.labelled import OF_LABELS, OF_RECORDS, Task
from tu_transforms.labels.join import Join
from tu_transforms.labels.reading import SCHEMA
from tu_transforms.timestamps import DAY

Record = collections.namedtuple("Record", "id time score predicted")
Label = collections.namedtuple("Label", "id time value")


def add_records(join, records):
    table = pa.table(
        {
            "id": [record.id for record in records],
            "timestamp": pa.array([record.time for record in records], pa.timestamp("us", "UTC")),
            "segment": pa.nulls(len(records), pa.string()),
            "predicted_class": [record.predicted for record in records],
            "confidence": [0.9] * len(records),
            "score": [record.score for record in records],
            "ood": [False] * len(records),
        }
    )
    join.add_scores(table, np.array([record.time // DAY for record in records]))


def add_labels(join, labels):
    rows = [{"id": label.id, "timestamp": label.time, "label": [label.value]} for label in labels]
    return join.add_labels(pa.Table.from_pylist(rows, SCHEMA))


def totals(join):
    join.set_rows((day, None, "") for day in range(1, 6))
    names = [*OF_RECORDS, *OF_LABELS]
    places = [names.index(name) for name in ("records", "labelled", "loss")]
    return {day: parts[0].sums[places].tolist() for day, parts in join.windows(0, 9) if parts}


def label_of(record, records, labels):
    others = [other for other in records if other.id == record.id and other != record]
    own = [label for label in labels if label.id == record.id]
    if any(other.time == record.time for other in others):
        return None
    if others:
        fitting = [label for label in own if label.time == record.time]
    else:
        fitting = [label for label in own if label.time in (record.time, None)]
        fitting = fitting or [label for label in own if label.time >= record.time]
    return fitting[-1].value if fitting else None


@pytest.mark.parametrize("seed", range(30))
def test_any_order_of_records_and_labels_gives_what_the_rules_say(seed):
    random = np.random.default_rng(seed)
    drawn = random.integers([0, 1, 0], [40, 6, 2], (70, 3)).tolist()
    records = [Record(f"id{name}", day * DAY, float(score), score) for name, day, score in drawn]
    drawn = random.integers([0, 0, 0], [45, 6, 2], (100, 3)).tolist()
    labels = [Label(f"id{name}", day * DAY or None, value) for name, day, value in drawn]

    join = Join(Task(2))
    waiting = {add_records: list(records), add_labels: list(labels)}
    while any(waiting.values()):
        add = [add_records, add_labels][random.integers(2)]
        size = random.integers(1, 25)
        if waiting[add]:
            add(join, waiting[add][:size])
            del waiting[add][:size]

    expected = collections.defaultdict(lambda: np.zeros(3))
    for record in set(records):
        value = label_of(record, records, labels)
        expected[record.time // DAY] += [1, value is not None, value not in (None, record.predicted)]
    assert totals(join) == {day: sums.tolist() for day, sums in expected.items()}


def test_old_windows_are_forgotten_with_their_labels():
    join = Join(Task(2))
    for day in range(1, 6):
        add_records(join, [Record(f"{day}-{number}", day * DAY, 0.0, 0) for number in range(10)])
        add_labels(join, [Label(f"{day}-{number}", None, 1) for number in range(10)])
    join.keep_last(20)
    add_records(join, [Record("1-0", 5 * DAY, 0.0, 0)])
    assert totals(join) == {4: [10, 10, 10], 5: [11, 10, 10]}
