"""Inputs that are easily taken for each other, and addresses that are easily taken for paths."""

import pytest

from tests.connectors.broker import send, topic_of
from tests.formats.steps import MESSAGES, follow_folder, save_lines
from tu_transforms.connectors import addresses, keys
from tu_transforms.errors import SettingsError
from tu_transforms.output.state import RunState

pytestmark = pytest.mark.usefixtures("no_topic_ids")


def test_two_topics_of_one_name_are_each_read_once_even_if_they_change_places(world, tmp_path):
    def follow(total, first, *others):
        flags = [flag for other in others for flag in ("--input", other)]
        assert sorted(follow_folder(world, first, tmp_path, total, *flags, seconds=10).scores["id"]) == sorted(
            f"r{number}" for number in range(total)
        )

    with topic_of(MESSAGES[:10]) as north, topic_of(MESSAGES[10:30]) as south:
        follow(30, south, north)
        send(north, MESSAGES[30:35])
        send(south, MESSAGES[35:50])
        follow(50, north, south)


def test_a_topic_keeps_its_offsets_as_others_of_its_name_come_and_go_and_as_its_brokers_change():
    def keys_of(*brokers):
        found = keys.keyed([addresses.KafkaAddress(hosts, "log") for hosts in brokers], positions)
        positions.update({key: {"brokers": address.brokers} for key, address in found.items()})
        return {address.brokers: key for key, address in found.items()}

    positions = {}
    assert keys_of("a:1") == {"a:1": "kafka://log"}
    assert keys_of("b:1", "a:2,a:1", "a:1") == {"a:2,a:1": "kafka://log", "b:1": "kafka://b:1/log"}
    assert keys_of("b:1") == {"b:1": "kafka://b:1/log"}
    assert keys_of("renamed:1", "a:2") == {"a:2": "kafka://log", "renamed:1": "kafka://b:1/log"}


def test_one_topic_by_two_addresses_is_refused(world, tmp_path):
    with topic_of(MESSAGES[:1]) as address:
        alias = str(address).replace("127.0.0.1", "localhost")
        with pytest.raises(AssertionError, match=r"status=2.*Give it once"):
            follow_folder(world, address, tmp_path, 1, "--input", alias)


def test_a_file_that_two_inputs_find_is_read_once(world, tmp_path):
    for number, name in enumerate(["a.jsonl", "b.jsonl", "_late/c.jsonl"]):
        save_lines(MESSAGES[10 * number : 10 * number + 10], tmp_path / "in" / name)
    others = ["--input", tmp_path / "in/a*", "--input", tmp_path / "in/_late", "--input", tmp_path / "i?/b.jsonl"]
    output = follow_folder(world, tmp_path / "in", tmp_path / "out", 30, *others)
    assert sorted(output.scores["id"]) == sorted(f"r{number}" for number in range(30))


def test_offsets_of_an_earlier_release_go_to_the_input_that_it_read():
    inputs = ["kafka://a:1/log", "kafka://b:1/log"]
    state = RunState.from_json({"run": {"inputs": inputs}, "sources": {"kafka://log": {"offsets": {"0": 7}}}})
    found = keys.keyed([addresses.parse(text) for text in inputs], state.sources)
    assert {key: address.brokers for key, address in found.items()} == {"kafka://log": "b:1", inputs[0]: "a:1"}


@pytest.mark.parametrize("text", ["localhost:9093", "10.0.0.1:80/hush", "HTTPS://pager/hush", "https:/pager/hush"])
def test_a_mistyped_sink_is_not_taken_for_a_folder(text):
    with pytest.raises(SettingsError, match="An address begins with") as refused:
        addresses.parse(text)
    assert "hush" not in str(refused.value)


@pytest.mark.parametrize("text", ["./localhost:9093", "2025-03-01T12:00/a.csv", "out-2025-03-01T12:00", "gs://b/a:10"])
def test_a_path_may_hold_a_colon(text):
    assert addresses.parse(text).endswith(text.removeprefix("."))
