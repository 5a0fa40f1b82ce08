"""A log gives the results of its records, in every way of running."""

import contextlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.connectors.broker import topic_of
from tests.formats.steps import FIRST_WINDOW, Job, follow_folder, save_lines
from tests.monitor.log import follow, judging_job
from tests.serving.logs import captured, change, csv
from tests.support import Output, as_json, assert_close, save, stream, tu
from tu_transforms import Monitor, Reference
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.output.folder import OutputFolder
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.report.lookup import Reader
from tu_transforms.runs.plans import Progress
from tu_transforms.runs.takeover import Replay
from tu_transforms.scoring.scores import flag_events
from tu_transforms.settings import FileSettings

DATA = stream([0, 0, 2.0, 2.0, 0, 0], per_minute=70)
ROWS = list(map(json.loads, as_json(DATA)))
BATCHES = [ROWS[start : start + 3] for start in range(0, len(ROWS), 3)]
REQUESTS = [{"instances": batch} for batch in BATCHES]
EVENTS = [event for row in ROWS for event in (change("c", row), change("d", before=row))]


def encoded(lines):
    return [json.dumps(line).encode() for line in lines]


@pytest.fixture(scope="module")
def plain(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return world.run(save(DATA, folder / "in.parquet"), folder / "out")


def assert_same_scores(output, plain):
    assert output.scores["id"] == plain.scores["id"] and not output.rows("rejected")
    np.testing.assert_allclose(output.scores["score"], plain.scores["score"], rtol=1e-4, atol=1e-4)


def test_count_windows_count_the_records_of_every_file(world, plain, tmp_path):
    save(pa.Table.from_pylist(REQUESTS[:50]), tmp_path / "in" / "a.parquet", row_group_size=7)
    save_lines(encoded(EVENTS[300:500]), tmp_path / "in" / "b.jsonl")
    save_lines(encoded({"instances": ROWS[start : start + 5]} for start in range(250, 420, 5)), tmp_path / "in/c.jsonl")
    output = world.run(tmp_path / "in", tmp_path / "out", "--window", 70)
    assert_same_scores(output, plain)
    assert_close(*([(row["count"], row["tu_quantiles"]) for row in run.windows] for run in (output, plain)))


def test_a_follower_resumes_in_a_growing_log(world, plain, tmp_path):
    path = tmp_path / "in" / "a.jsonl"
    follow_folder(world, save_lines(encoded([*REQUESTS[:40], EVENTS[1]]), path), tmp_path / "out", 120)
    with path.open("ab") as file:
        file.write(b"".join(line + b"\n" for line in encoded(REQUESTS[40:])))
    output = follow_folder(world, path.parent, tmp_path / "out", len(ROWS))
    assert_same_scores(output, plain)
    assert_close(output.windows[:4], plain.windows[:4])


@pytest.mark.parametrize("messages", [encoded(REQUESTS), [*encoded(EVENTS), *[None] * 150]], ids=["requests", "events"])
def test_a_killed_follower_of_messages_loses_and_doubles_nothing(world, plain, tmp_path, messages):
    follow(world, tmp_path, messages[:75], finish=False, name="tu-drift")
    output = follow(world, tmp_path, messages, name="tu-drift")
    assert_same_scores(output, plain)
    assert_close(output.windows, plain.windows)
    assert output.story == plain.story != []


def test_a_monitor_in_a_program_gives_an_output_for_each_record(world, plain):
    monitor, other = Monitor(**world.named), Monitor(**world.named)
    results = [monitor.observe(lines) for lines in (REQUESTS[:10], [EVENTS[1]], REQUESTS[10:])] + [monitor.close()]
    outputs = np.concatenate([result.outputs for result in results])
    np.testing.assert_allclose(outputs, other.observe(ROWS).outputs, atol=1e-5)
    assert_close([row for result in results for row in result.windows], plain.windows)


def test_a_clusters_planner_goes_by_the_times_within_requests(world, tmp_path):
    lines = [captured(csv(row["x"] for row in batch), "", inferenceTime=batch[0]["timestamp"]) for batch in BATCHES]
    with topic_of(encoded(lines)) as address, contextlib.closing(Topic(address, "g")) as topic:
        plan = Job(world, tmp_path, {}).planner.next([topic], Progress())
    assert plan.after.offsets["0"] == len(lines)
    assert plan.after.watermark["times"]["0"] // 60_000_000 == FIRST_WINDOW + 5


def test_a_takeover_writes_and_counts_each_record_of_an_offset_once(world):
    job = judging_job(world)
    chunks = [
        messages_chunk("t/0", encoded([EVENTS[1]]), [0], None),
        messages_chunk("t/0", encoded(REQUESTS[:60]), range(1, 61), None),
    ]
    replay = Replay(judged=FIRST_WINDOW, begun={"0": 41}, unwritten=[[0, 31, 41, None]])
    tasks = list(replay.tasks(chunks, job.scoring.loaded().scorer(), job.scoring.reading, job.policy.windowing))

    def numbers(is_chosen):
        return sorted(int(id[1:]) for task in filter(is_chosen, tasks) for id in task.batch.scores["id"].to_pylist())

    assert numbers(lambda task: task.to_write) == list(range(90, 180))
    assert numbers(lambda task: task.to_count) == list(range(70, 180))


def test_two_flags_of_one_customer_in_one_request_are_two_events(world):
    request = {"instances": [{"id": "c", "x": [size] * 12} for size in (40.0, -50.0)]}
    events = flag_events(Monitor(**world.named).observe([request]).scores, "m")
    assert len({event["id"] for event in events}) == 2


def test_a_scored_record_is_found_again_in_its_request(world, tmp_path):
    lines = [{"timestamp": batch[0]["timestamp"], "inputs": [row["x"] for row in batch]} for batch in BATCHES[:10]]
    output = Output(tmp_path / "out")
    world.monitor(save_lines(encoded(lines), tmp_path / "in" / "a.jsonl"), output.path)
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    scores = pq.read_table(output.path / "scores").sort_by("id").to_pylist()
    reader = Reader(OutputFolder(str(output.path)).read_state().run, FileSettings())
    found = [chunk.find("x")[0] for _, chunk in reader.find(scores, [str(moved)])]
    assert found == [row["x"] for row in ROWS[:30]]


def test_a_reference_is_built_from_a_log_as_from_its_records(world, tmp_path):
    for name, path in (("train", world.train), ("calibration", world.calibration)):
        batches = np.array(pq.read_table(path)["x"].to_pylist()).reshape(-1, 10, 12).tolist()
        lines = ({"instances": batch, "predictions": [0] * 10} for batch in batches)
        save_lines(encoded(lines), tmp_path / f"{name}.jsonl")
    inputs = ["--input", tmp_path / "train.jsonl", "--calibration", tmp_path / "calibration.jsonl"]
    tu("reference", "--model", world.model, *inputs, "--output", tmp_path / "reference")
    assert_close(Reference.read(tmp_path / "reference").tu_quantiles, Reference.read(world.reference).tu_quantiles)
