"""What the frozen states of earlier releases do not show."""

import json
from pathlib import Path

from tu_transforms.output import migration

CHECKPOINT = Path(__file__).parents[1] / "formats/v2/checkpoint/_state.json"


def test_the_records_that_an_earlier_model_scored_stay_in_their_open_window():
    stored = json.loads(CHECKPOINT.read_text())
    window = stored["open"][0]

    def records():
        return migration.monitor_state(stored, "id").open[window["index"]].records

    before = records()
    next(iter(window["segments"].values()), window["overall"])["earlier"] = 7
    assert records() == before + 7
