import json
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.connectors.events import alert, flag
from tu_pipelines.commands.alerts import run
from tu_transforms import TuDriftError, read_alerts
from tu_transforms.alarms.events import RESOLVED
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines

FOLLOW = "import sys; from tu_pipelines.commands.alerts import run; "
FOLLOW += "run(source=sys.argv[1], follow=True, kafka_config=None, text=False)"


def write(path, *events):
    files.write(str(path), json_lines(events))
    return path


def python(*arguments):
    return subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.parametrize("source", [".", "alerts", "alerts/part-000000.jsonl"])
def test_alerts_are_typed_and_come_once(tmp_path, source):
    sent = [alert(segment="eu"), alert(1, RESOLVED, time=None), alert(segment="eu") | {"source": "other"}]
    write(tmp_path / "alerts/part-000000.jsonl", sent[0], *sent)
    first, second, _ = read = list(read_alerts(tmp_path / source))
    assert [item.event for item in read] == sent
    assert (first.firing, first.segment, first.time) == (True, "eu", datetime(2020, 1, 1, 0, 1, tzinfo=UTC))
    assert (second.firing, second.segment, second.time) == (False, None, None)


def test_what_is_not_an_alert_is_skipped(tmp_path):
    odd = [flag(), [], 1, None, alert() | {"data": 3}, alert() | {"id": []}, alert() | {"time": "noon"}]
    (tmp_path / "a.jsonl").write_bytes(b"\xff\n\n{\n" + json_lines([*odd, alert(1)]).rstrip())
    assert [item.event for item in read_alerts(tmp_path)] == [alert(1)]


def test_an_empty_folder_has_no_alerts_and_a_missing_one_is_an_error(tmp_path):
    assert not list(read_alerts(tmp_path))
    for source in (tmp_path / "typo", "pubsub://p/topics/t", "http://127.0.0.1/hook"):
        with pytest.raises(TuDriftError):
            list(read_alerts(source))


def test_following_takes_longer_rewritten_new_and_half_written_files(tmp_path):
    path = write(tmp_path / "alerts/part-000000.jsonl", alert(0))
    reader = read_alerts(tmp_path, follow=True)
    assert next(reader).event == alert(0)
    write(path, alert(0), alert(1))
    assert next(reader).event == alert(1)
    write(path, alert(2))
    assert next(reader).event == alert(2)
    path.write_bytes(json_lines([alert(2), alert(3)])[:-20])
    write(tmp_path / "alerts/part-000001.jsonl", alert(4))
    assert next(reader).event == alert(4)
    write(path, alert(2), alert(3))
    assert next(reader).event == alert(3)


def test_text_is_one_line_an_alert(tmp_path, capsys):
    write(tmp_path / "a.jsonl", alert(segment="é\n\x1b[2J"))
    run(source=str(tmp_path), follow=False, kafka_config=None, text=True)
    assert capsys.readouterr().out == "2020-01-01T00:01:00Z  FIRING    alert 0 in é\\n\\x1b[2J\n"


@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_the_command_is_light_and_ends_quietly(tmp_path, ending):
    path = write(tmp_path / "a.jsonl", alert())
    interruptible = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    light = "assert not {'tensorflow', 'numba', 'apache_beam'} & set(sys.modules)"
    process = python("-c", f"{interruptible}; {FOLLOW}; {light}", path)
    try:
        assert json.loads(process.stdout.readline()) == alert()
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            write(path, alert(), alert(1))
        assert (process.wait(10), process.stderr.read()) == (0, b"")
    finally:
        process.kill()


def test_the_sample_consumer(tmp_path):
    write(tmp_path / "a.jsonl", alert(), alert(1, RESOLVED))
    process = python(Path(__file__).parents[2] / "deploy/consumer.py", tmp_path)
    try:
        assert [process.stdout.readline()[-3:] for _ in range(2)] == [b"1.\n", b"0.\n"]
    finally:
        process.kill()
        process.wait()
