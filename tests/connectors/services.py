"""Stand-ins for Slack, Teams and PagerDuty, which refuse what breaks the published formats and limits."""

import contextlib
import http.server
import json
import threading
from datetime import datetime

import jsonschema

ROUTING_KEY = "hush" * 8


def _object(required, **optional):
    properties = required | optional
    return {"type": "object", "required": list(required), "properties": properties, "additionalProperties": False}


def _text(most):
    return {"type": "string", "minLength": 1, "maxLength": most}


def _list(items, most):
    return {"type": "array", "items": items, "minItems": 1, "maxItems": most}


def _one_of(*values):
    return {"enum": list(values)}


def _block(kind, most):
    text = _object({"type": _one_of("plain_text"), "text": _text(most)}, emoji=_FLAG)
    return _object({"type": _one_of(kind), "text": text})


_FLAG, _STRING = {"type": "boolean"}, {"type": "string"}
_SLACK = _object(
    {"text": _text(4000)},
    blocks=_list({"oneOf": [_block("header", 150), _block("section", 3000)]}, 50),
    parse=_one_of("none", "full"),
    **dict.fromkeys(["mrkdwn", "unfurl_links", "unfurl_media"], _FLAG),
)
_RUN = _object(
    {"type": _one_of("TextRun"), "text": _STRING},
    color=_one_of("default", "dark", "light", "accent", "good", "warning", "attention"),
    size=_one_of("default", "small", "medium", "large", "extraLarge"),
    weight=_one_of("default", "lighter", "bolder"),
)
_RICH_TEXT = _object({"type": _one_of("RichTextBlock"), "inlines": _list(_RUN, 100)})
_CARD = _object(
    {"type": _one_of("AdaptiveCard"), "version": _one_of("1.2", "1.3", "1.4"), "body": _list(_RICH_TEXT, 100)},
    **{"$schema": _STRING},
)
_ATTACHMENT = _object(
    {"contentType": _one_of("application/vnd.microsoft.card.adaptive"), "content": _CARD}, contentUrl={"type": "null"}
)
_TEAMS = _object({"type": _one_of("message"), "attachments": _list(_ATTACHMENT, 10)})
_PAYLOAD = _object(
    {"summary": _text(1024), "source": _text(255), "severity": _one_of("critical", "error", "warning", "info")},
    custom_details={"type": "object"},
    **dict.fromkeys(["timestamp", "component", "group", "class"], _text(255)),
)
_PAGERDUTY = _object(
    {"routing_key": _one_of(ROUTING_KEY), "event_action": _one_of("trigger", "resolve"), "dedup_key": _text(255)},
    payload=_PAYLOAD,
    client=_STRING,
) | {"if": {"properties": {"event_action": _one_of("trigger")}}, "then": {"required": ["payload"]}}

_BY_PATH = {
    "/slack/hush": (_SLACK, 1024 * 1024, 200),
    "/teams?sig=hush": (_TEAMS, 28_000, 202),
    "/v2/enqueue": (_PAGERDUTY, 512_000, 202),
    "/any": ({}, 1024 * 1024, 200),
}
"""The schema, the most bytes, and the status of success."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(self.server.answer(self.path, content, self.headers))
        self.end_headers()

    def log_message(self, *_):
        pass


class Services(http.server.HTTPServer):
    """`objection` may give the status for a request. `pages` has each page's triggers, and `open` those unresolved."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.slack = f"slack+http://{self.host}/slack/hush"
        self.teams = f"teams+http://{self.host}/teams?sig=hush"
        self.pagerduty = f"pagerduty+http://{self.host}?routing_key={ROUTING_KEY}"
        self.plain = f"http://{self.host}/any"
        self.objection = lambda body: None
        self.taken, self.pages, self.open = [], [], {}

    def answer(self, path, content, headers):
        schema, most_bytes, success = _BY_PATH[path]
        body = json.loads(content)
        if status := self.objection(body):
            return status
        if len(content) > most_bytes:
            return 413
        if not jsonschema.Draft202012Validator(schema).is_valid(body) or "Authorization" in headers:
            return 400
        self.taken.append(body)
        if schema is _PAGERDUTY:
            self._page(body)
        return success

    def _page(self, body):
        key = body["dedup_key"]
        if body["event_action"] == "resolve":
            self.open.pop(key, None)
            return
        if "timestamp" in body["payload"]:
            datetime.fromisoformat(body["payload"]["timestamp"])
        if key not in self.open:
            self.pages.append(self.open.setdefault(key, []))
        self.open[key].append(body["payload"])


@contextlib.contextmanager
def running():
    with Services() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
