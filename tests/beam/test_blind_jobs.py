"""A streaming job in which no window closes, on the steps themselves."""

import copy
import json
from unittest import mock

import pytest

from tests.formats.steps import FIRST_WINDOW, MESSAGES, Cell, Job
from tests.support import Output
from tu_transforms.alarms.judge import Judge
from tu_transforms.beam.streaming.outputs import write_window
from tu_transforms.beam.streaming.pubsub import _WatchFn
from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.output.deliveries import Cursor
from tu_transforms.output.folder import listing
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.runs.plans import Progress

NOW = 1.8e9


def topic(name="records", **behaviour):
    known = {"take_gone.return_value": [], "identity.return_value": name, "mended.return_value": {}}
    known |= {"starts.return_value": {0: 0}, "extents.return_value": {0: (0, 10)}}
    return mock.Mock(address=KafkaAddress("localhost:1", name), **known | behaviour)


def plan_for(job, source, seconds):
    progress = Progress()
    for second in range(0, seconds, 5):
        with mock.patch("time.time", return_value=NOW + second):
            progress = Progress.loads(job.planner.next([source], progress).after.dumps())


@pytest.mark.parametrize("failing", ["extents", "read"], ids=["brokers", "registry"])
def test_an_outage_raises_the_alarm_of_one_machine_and_a_replay_repeats_its_ids(world, tmp_path, failing):
    job, away = Job(world, tmp_path, {}), topic(**{f"{failing}.side_effect": ConnectionError})
    checkpoint = copy.deepcopy(job.states)
    write_window(job.close(MESSAGES[:60], 0), job.folder)
    plan_for(job, away, 60)
    assert not Output(tmp_path).alerts
    plan_for(job, away, 200)
    (firing,) = Output(tmp_path).alerts
    assert [alert["id"] for alert in job.folder.firing()] == [firing["id"]]
    assert job.folder.last_plan() is None
    write_window(job.close(MESSAGES[60:120], 1), job.folder)

    judge, (first, second) = Judge(job.job.tester()), job.summarise(MESSAGES[:120])
    judge.add(first)
    judge.advance(job.job.policy.closes_at(FIRST_WINDOW))
    expected = judge.stall("kafka://records cannot be read, so no window is judged").alerts
    judge.add(second)
    expected += judge.advance(job.job.policy.closes_at(FIRST_WINDOW + 1)).alerts
    assert [alert["data"]["kind"] for alert in expected] == ["silence", "silence", "shift"]
    assert firing == json.loads(json.dumps(expected[0]))
    names = listing(job.folder.stream("alerts"))
    assert Cursor().unsent(names) == sorted(names)

    again = Job(world, tmp_path, checkpoint)
    write_window(again.close(MESSAGES[:60], 0), job.folder)
    write_window(again.close(MESSAGES[60:120], 1), job.folder)
    assert [alert["id"] for alert in Output(tmp_path).alerts] == [alert["id"] for alert in expected]
    assert [alert["data"]["kind"] for alert in job.folder.firing()] == ["shift"]


def test_an_alarm_that_is_raised_while_a_window_is_judged_ends_with_the_next(world, tmp_path):
    job = Job(world, tmp_path, {})
    write_window(job.close(MESSAGES[:60], 0), job.folder)
    unwritten = job.close(MESSAGES[60:120], 1)
    plan_for(job, topic(**{"extents.side_effect": ConnectionError}), 200)
    write_window(unwritten, job.folder)
    write_window(job.close(MESSAGES[120:180], 2), job.folder)
    write_window(job.close(MESSAGES[180:240], 3), job.folder)
    firing, resolved = (alert for alert in Output(tmp_path).alerts if alert["subject"] == "silence")
    assert resolved["data"]["firing_id"] == firing["id"]


def test_the_slowest_topic_closes_the_windows_and_one_that_is_away_holds_them(world, tmp_path):
    def reading(name, count):
        chunk = messages_chunk(f"kafka://{name}/0", MESSAGES[count - 10 : count], range(10), None)
        return topic(name, **{"read.return_value": [(0, chunk)]})

    away = topic("b", **{"extents.side_effect": ConnectionError})
    for name, other, closed in [("up", reading("b", 140), FIRST_WINDOW + 1), ("down", away, None)]:
        plan = Job(world, tmp_path / name, {}).planner.next([reading("a", 200), other], Progress())
        assert (plan.work[0].stop, plan.after.closed) == (10, closed)


def test_records_whose_time_stands_still_raise_the_alarm(world, tmp_path):
    chunk = messages_chunk("kafka://records/0", MESSAGES[:10], range(10), None)
    plan_for(Job(world, tmp_path, {}), topic(**{"read.return_value": [(0, chunk)]}), 200)
    (alert,) = Output(tmp_path).alerts
    assert "records keep coming, but no window has closed" in alert["data"]["message"]


def test_a_pubsub_job_raises_the_alarm_before_its_first_message_and_ends_it_with_a_window(world, tmp_path):
    job = Job(world, tmp_path, {})
    step = _WatchFn(job.job, job.folder)
    for second in range(0, 220, 10):
        assert len(Output(tmp_path).alerts) == (second > 190)
        with mock.patch("time.time", return_value=NOW + second):
            step.on_look(Cell(job.states, step.WATCH), mock.Mock())
    with mock.patch("apache_beam.metrics.Metrics.gauge") as gauge, mock.patch("time.time", return_value=NOW):
        write_window(job.close(MESSAGES[:60], 0), job.folder)
    gauge.return_value.set.assert_called_once_with(NOW)
    firing, resolved = Output(tmp_path).alerts
    assert (firing["subject"], resolved["data"]["firing_id"]) == ("silence", firing["id"])
