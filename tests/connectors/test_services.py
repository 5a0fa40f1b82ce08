"""Slack, Teams and PagerDuty. Their real hosts are only ever parsed."""

import contextlib
import html
import logging
import re

import numpy as np
import pytest

from tests.connectors.events import ending, firing, flag
from tests.connectors.nights import Nights
from tests.connectors.services import ROUTING_KEY
from tests.support import records, save, stream, table
from tu_transforms import retry
from tu_transforms.connectors import delivery
from tu_transforms.connectors.addresses import parse
from tu_transforms.connectors.opening import open_sink
from tu_transforms.connectors.sink import Refused
from tu_transforms.errors import SettingsError

SERVICES = ["slack", "teams", "pagerduty"]
MARKUP = (
    "<!channel> <@U1> <http://a.example|b> *c* [d](http://e.example) <at>f</at> &lt; {{{DATE(2020-01-01T00:00:00Z)}}"
)


def send(address, *events):
    with contextlib.closing(open_sink(parse(address))) as sink:
        sink.send(events)


@pytest.mark.parametrize(
    ("address", "service"),
    [
        ("https://hooks.slack.com/services/T/B/hush", "slack"),
        ("https://HOOKS.slack.com:443/services/hush", "slack"),
        ("https://prod-1.westus.logic.azure.com:443/workflows/a?sig=hush", "teams"),
        ("https://default1.4f.environment.api.powerplatform.com:443/powerautomate/a?sig=hush", "teams"),
        ("https://shop.webhook.office.com/webhookb2/hush", "teams"),
        ("https://hush@events.pagerduty.com/v2/enqueue", "pagerduty"),
        ("https://events.eu.pagerduty.com/integration/hush/enqueue", "pagerduty"),
        ("https://hooks.slack.com.example/hush", "cloudevents"),
        ("https://hooks.slack.com@shop.example/hooks.slack.com", "cloudevents"),
        ("cloudevents+https://prod-1.westus.logic.azure.com/hush", "cloudevents"),
        ("slack+https://chat.example/hush", "slack"),
    ],
)
def test_a_service_is_known_by_its_host(address, service):
    parsed = parse(address)
    assert parsed.service == service
    assert "hush" not in f"{parsed} {parsed!r}"


@pytest.mark.parametrize("service", SERVICES)
def test_a_service_refuses_a_cloudevent(services, service):
    address = getattr(services, service).partition("+")[2].replace("?routing_key=" + ROUTING_KEY, "/v2/enqueue")
    with pytest.raises(Refused, match="400"):
        send(address, firing())


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize("text", ["a", "&", "\x01", "😀", "\udce9", "{"], ids=ascii)
def test_alerts_of_any_length_keep_to_the_limits(services, service, text):
    long = text * 100_000
    start = firing(segment=long, message=long, column=long) | {"source": long}
    del start["time"]
    send(getattr(services, service), start, flag(), ending(start))
    assert len(services.taken) == 2


def test_slack_shows_markup_as_text(services):
    start = firing(segment="<!here>", message=MARKUP, severity="warning")
    send(services.slack, start, ending(start, message="&" * 1000))
    texts = [[body["text"], *(block["text"]["text"] for block in body["blocks"])] for body in services.taken]
    assert list(map(html.unescape, texts[0])) == [MARKUP, "Warning: shift/<!here> in shop", MARKUP]
    assert texts[1][1].startswith("Resolved: ") and texts[1][2].endswith("&amp;…")
    assert not re.search("[<>]|&(?!amp;|lt;|gt;)", "".join(texts[0] + texts[1]))
    assert services.taken[0]["mrkdwn"] is False


def test_teams_shows_markup_as_text(services):
    send(services.teams, firing(message=MARKUP))
    title, text = (block["inlines"][0] for block in services.taken[0]["attachments"][0]["content"]["body"])
    assert (title["text"], title["color"]) == ("Critical: shift in shop", "attention")
    assert text["text"] == MARKUP.replace("{{{", "{ { {")


@pytest.mark.parametrize(
    "form",
    [
        "{host}#bearer=PAGER",
        "{host}/v2/enqueue?routing_key={key}",
        "{key}@{host}/",
        "me:{key}@{host}",
        "{host}/integration/{key}/enqueue",
    ],
)
def test_the_routing_key_is_taken_from_the_environment_or_the_address(services, monkeypatch, form):
    monkeypatch.setenv("PAGER", ROUTING_KEY)
    send("pagerduty+http://" + form.format(host=services.host, key=ROUTING_KEY), firing())
    assert len(services.open) == 1


@pytest.mark.parametrize("rest", ["", "/v2/enqueue?routing_key=", "#hush", "#bearer=hush"])
def test_no_routing_key_is_an_error_at_the_start(services, rest):
    with pytest.raises(SettingsError, match="environment variable") as error:
        open_sink(parse(f"pagerduty+http://{services.host}{rest}"))
    assert "hush" not in str(error.value)


def test_an_incident_is_one_page_until_its_last_alarm_ends_some_nights_later(services, tmp_path):
    nights = Nights(tmp_path, services.pagerduty)
    whole, north = firing(0, column="age", severity="warning"), firing(1, "north", column="age", severity="warning")
    worse = firing(2, column="price", severity="critical", firing_id=whole["id"])
    south = firing(3, "south", kind="slow_drift", column="age", severity="warning")
    assert nights.run(whole, north) and nights.run(worse, south)
    assert nights.run(ending(north), ending(south)) and len(services.open) == 1
    assert nights.run(ending(worse, firing_id=whole["id"])) and not services.open
    (page,) = services.pages
    assert [trigger["severity"] for trigger in page] == ["warning", "warning", "critical", "critical"]
    assert nights.run(firing(4, column="age")) and len(services.pages) == 2


def test_other_causes_and_other_monitors_have_pages_of_their_own(services):
    age, silence = firing(column="age"), firing(kind="silence")
    others = [firing(1, "north", column="price"), firing(2, "south"), firing(3, "west", kind="class_mix")]
    send(services.pagerduty, age, silence, *others, firing(4, "east", column="age") | {"source": "bank"}, ending(age))
    assert [len(page) for page in services.pages] == [1, 1, 1, 2, 1]
    assert len(services.open) == 4


@pytest.mark.parametrize("service", SERVICES)
def test_throttling_and_refusal_lose_nothing_and_show_no_secret(services, service, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(delivery, "_REFUSED_SECONDS", 0)
    statuses = iter([429, 500, 400])
    services.objection = lambda body: next(statuses, None)
    nights = Nights(tmp_path, getattr(services, service))
    outbox = nights.start(start := firing())
    assert outbox.close(10) and outbox.sinks_up() == {f"http://{services.host}/...": False}
    assert nights.run(ending(start)) and len(services.taken) == 2
    assert "hush" not in caplog.text + "".join(path.read_text() for path in tmp_path.rglob("*.json"))


def test_a_real_incident_whose_segments_blame_other_columns_is_one_page(world, services, tmp_path):
    x = records(4800, 100)
    x[:1200] *= 4
    times = np.repeat(np.asarray(stream([0] * 4)["timestamp"]), 12)
    source = save(table(x, timestamp=times, site=list("nsew") * 1200), tmp_path / "in.parquet")
    sinks = [flag for service in SERVICES for flag in ("--alerts", getattr(services, service))]
    output = world.run(source, tmp_path / "out", "--segment-by", "site", *sinks)
    assert len({alert["data"]["column"] for alert in output.alerts}) > 1
    assert len(services.pages) == 1 and not services.open
    assert [sum(name in body for body in services.taken) for name in ("blocks", "attachments")] == [
        len(output.alerts)
    ] * 2
    assert not any(b"hush" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
