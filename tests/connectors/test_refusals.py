import pytest

from tests.connectors.events import ending, firing
from tests.connectors.nights import Nights
from tests.live.servers import wait_for
from tu_transforms.connectors import delivery, outbox, refusals
from tu_transforms.connectors.addresses import parse
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines

START, OTHER = firing(), firing(1, "north")
END = ending(START)


@pytest.fixture
def nights(services, tmp_path, monkeypatch):
    """Their webhook refuses `START`."""
    monkeypatch.setattr(delivery, "_REFUSED_SECONDS", 0)
    services.objection = lambda body: 400 if body["id"] == START["id"] else None
    return Nights(tmp_path, services.plain)


@pytest.mark.parametrize("suffix", ["", "#corrected"])
def test_a_refused_alert_holds_up_only_its_own_alarm_and_comes_on_a_later_night(nights, services, suffix):
    assert not nights.run(START, END, OTHER)
    assert not nights.run() and services.taken == [OTHER]
    services.objection = lambda body: None
    nights.address += suffix
    assert nights.run() and nights.run()
    assert services.taken == [OTHER, START, END] and not nights.kept()


def test_an_alarm_that_starts_again_is_not_held_up_and_is_not_followed_by_its_past(nights, services, caplog):
    assert nights.run(START, END, again := firing(2))
    services.objection = lambda body: None
    assert nights.run() and services.taken == [again]
    assert f"will not get the alert {START['id']}" in caplog.text


def test_only_the_latest_alerts_of_an_alarm_are_kept(nights, services, monkeypatch):
    monkeypatch.setattr(refusals, "_MOST_OF_AN_ALARM", 4)
    services.objection = lambda body: 422 if body["subject"] == "shift" else None
    alerts = [alert for start in map(firing, range(5)) for alert in (start, ending(start))]
    assert not nights.run(*alerts, OTHER)
    assert (nights.kept(), services.taken) == (alerts[-4:], [OTHER])


def test_an_old_refusal_is_given_up_but_only_after_another_try(nights, services, monkeypatch):
    services.objection = lambda body: 400
    assert not nights.run(START, END, OTHER)
    monkeypatch.setattr(refusals, "_KEPT_SECONDS", 0)
    services.objection = lambda body: 400 if body["id"] == START["id"] else None
    assert nights.run() and services.taken == [OTHER]


def test_a_record_without_refusals_opens(nights, services):
    assert nights.run(OTHER)
    stored = nights.folder._read("_delivered.json")
    del stored["refused"]
    for told in stored["firing"].values():
        del told[OTHER["subject"]]["incident"]
    nights.folder._write("_delivered.json", stored, 3)
    assert nights.run(ending(OTHER)) and services.taken == [OTHER, ending(OTHER)]


@pytest.mark.parametrize("status", [400, 503])
def test_an_idle_job_goes_on_trying_and_the_next_courier_keeps_the_order(
    nights, services, tmp_path, monkeypatch, status
):
    for module, name in ((outbox, "POLL_SECONDS"), (delivery, "POLL_SECONDS"), (delivery, "_RETRY_SECONDS")):
        monkeypatch.setattr(module, name, 0.02)
    monkeypatch.setattr(outbox, "_LAST_SECONDS", 0.1)
    tries = []
    services.objection = lambda body: tries.append(body) or (status if body == START else None)
    folder, routes = OutputFolder(str(tmp_path)), [delivery.Route("alerts", parse(services.plain))]
    outbox.take_over(folder, routes, None)
    files.write(folder.named("alerts", "1"), json_lines([START]))
    first, second = (outbox.Courier(folder, "shop", routes) for _ in range(2))
    first.start()
    wait_for(lambda: len(tries) >= 2)
    second.start()
    files.write(folder.named("alerts", "2"), json_lines([END]))
    first.close()
    before = len(tries)
    wait_for(lambda: len(tries) >= before + 2)
    services.objection = lambda body: None
    wait_for(lambda: len(services.taken) >= 2)
    second.close()
    assert services.taken == [START, END]
