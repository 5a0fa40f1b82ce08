import pytest

from tests import damaged
from tests.support import story

pytestmark = pytest.mark.slow


def test_a_damaged_gappy_stream_gives_the_same_in_every_mode(world, tmp_path):
    windows, alerts = damaged.assert_same_without_servers(world, tmp_path)
    overall = [row for row in windows if row["segment"] is None]
    assert len(overall) == damaged.WINDOWS
    assert (overall[-1]["start"], overall[-1]["count"], overall[-1]["shifted"]) == ("2099-01-01T00:00:00Z", 1, None)
    assert [step for step in story(alerts) if "/" not in step[0]] == [
        ("shift", "firing", 1),
        ("shift", "resolved", 4),
        ("silence", "firing", 5),
        ("silence", "resolved", 8),
        ("invalid", "firing", 9),
        ("invalid", "resolved", 11),
    ]
