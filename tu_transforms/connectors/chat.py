"""Alerts as messages in Slack and Teams. Names come from the records, so no text is put where markup is read."""

import html
import re
from collections.abc import Callable, Sequence
from typing import Any

from tu_transforms.alarms.events import FIRING, RESOLVED, Event, severity
from tu_transforms.connectors.sink import shortened
from tu_transforms.connectors.webhook import WebhookSink
from tu_transforms.settings import CRITICAL, WARNING

# These are Slack's limits for a header and a section. JSON takes at most six bytes for one, so Teams' 28 KB hold too.
_TITLE_SIZE = 150
_TEXT_SIZE = 3000
_COLOURS = {CRITICAL: "attention", WARNING: "warning", "resolved": "good"}


class ChatSink(WebhookSink):
    """Posts one message for each alert."""

    def __init__(self, url: str, message: Callable[[Event], dict[str, Any]]) -> None:
        super().__init__(url)
        self._message = message

    def send(self, events: Sequence[Event]) -> None:
        for event in events:
            if event["type"] in (FIRING, RESOLVED):
                self._post_json(self._message(event))


def slack_message(alert: Event) -> dict[str, Any]:
    """Return the blocks of an incoming webhook, with the `text` that a notification shows."""
    title = _slack_text(_title(alert), _TITLE_SIZE)
    text = _slack_text(alert["data"]["message"], _TEXT_SIZE)
    return {
        "text": text["text"],
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [{"type": "header", "text": title}, {"type": "section", "text": text}],
    }


def teams_message(alert: Event) -> dict[str, Any]:
    """Return an Adaptive Card, as a Workflows webhook takes it."""
    title = _teams_text(_title(alert), _TITLE_SIZE, weight="bolder", size="medium", color=_COLOURS[_state(alert)])
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [title, _teams_text(alert["data"]["message"], _TEXT_SIZE)],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


def _state(alert: Event) -> str:
    return "resolved" if alert["type"] == RESOLVED else severity(alert["data"])


def _title(alert: Event) -> str:
    return " ".join(f"{_state(alert).capitalize()}: {alert['subject']} in {alert['source']}".split())


def _slack_text(text: str, size: int) -> dict[str, Any]:
    escaped = shortened(html.escape(text, quote=False), size)
    return {"type": "plain_text", "text": re.sub(r"&[a-z]*…$", "…", escaped), "emoji": False}  # No half of an entity.


def _teams_text(text: str, limit: int, **style: str) -> dict[str, Any]:
    """Return a text run, which reads no Markdown. It does read {{DATE(...)}}, so double braces are parted."""
    run = {"type": "TextRun", "text": shortened(re.sub(r"\{(?=\{)", "{ ", text), limit), **style}
    return {"type": "RichTextBlock", "inlines": [run]}
