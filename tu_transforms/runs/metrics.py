"""A running monitor's status as Prometheus metrics."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tu_transforms.alarms.segment import ALARM_KINDS
from tu_transforms.errors import SettingsError

_COUNTERS = {
    "read": ("records_read", "Records taken from the source."),
    "scored": ("records_scored", "Valid records, which were scored."),
    "flagged": ("records_flagged", "Records flagged as out of distribution."),
    "rejected": ("records_rejected", "Invalid records."),
    "late": ("records_late", "Records that came after their window was judged."),
    "windows": ("windows", "Windows closed."),
    "shifted": ("windows_shifted", "Windows judged as shifted."),
    "too_small": ("windows_too_small", "Windows with too few records to judge."),
    "alerts": ("alerts", "Alerts, firing or resolved."),
    "alarms": ("alarms", "Alarms raised."),
}

_Samples = Mapping[tuple[str, ...], float | None]


@dataclass(frozen=True, kw_only=True)
class Status:
    """A snapshot. Times are seconds since the epoch."""

    name: str
    reference_id: str
    totals: Mapping[str, int] = field(default_factory=dict)
    """Records `read`, `scored`, `unscored`, `flagged`, `rejected` and `late`; `windows`, of which `shifted` and
    `too_small`; `alerts`, of which `alarms` were firing ones. A count of zero may be absent."""
    lag: Mapping[str, int] = field(default_factory=dict)
    """By partition."""
    source_reachable: bool = True
    watermark: float | None = None
    checkpointed_at: float | None = None
    verdict_age: float | None = None
    verdict_period: float | None = None
    reference_tu_quantiles: Mapping[str, float] = field(default_factory=dict)
    firing: tuple[tuple[str, str | None, str, str | None, str | None], ...] = ()
    """The kind, segment, severity, column and cause of each alarm that is firing."""
    windows: Mapping[str | None, Mapping[str, Any]] = field(default_factory=dict)
    """The rows of the last window, by segment."""
    sinks_up: Mapping[str, bool] = field(default_factory=dict)
    """Whether each sink took the last events that it was sent."""


@contextlib.contextmanager
def serve(host: str, port: int, status: Callable[[], Status]) -> Iterator[int]:
    """Serve metrics from another thread, which calls `status` at each scrape. Yields the port."""
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    ProcessCollector(registry=registry)
    try:
        if not 0 <= port <= 65535:
            raise ValueError("a port is at most 65535")
        server, thread = start_http_server(port, host, registry=registry)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"Cannot serve metrics on {host}:{port} ({error}). Choose another `metrics_port` or `metrics_host`."
        ) from None
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for key, (name, text) in _COUNTERS.items():
            counter = CounterMetricFamily(f"tu_{name}", text, labels=["monitor"])
            counter.add_metric([_label(status.name)], status.totals.get(key, 0))
            yield counter
        for name, text, labels, samples in _gauges(status):
            gauge = GaugeMetricFamily(f"tu_{name}", text, labels=["monitor", *labels])
            for values, value in samples.items():
                if value is not None:
                    gauge.add_metric([_label(text) for text in (status.name, *values)], value)
            yield gauge


def _gauges(status: Status) -> list[tuple[str, str, list[str], _Samples]]:
    alarms: dict[tuple[str, ...], float] = {(kind, ""): 0 for kind in (*ALARM_KINDS, "skew", "accuracy")}
    alarms |= {(kind, _segment(segment)): 1 for kind, segment, *_ in status.firing}
    causes: _Samples = {
        (kind, _segment(segment), severity, column or "", cause or ""): 1
        for kind, segment, severity, column, cause in status.firing
    }
    rows = [(_segment(segment), row) for segment, row in status.windows.items()]
    estimates: _Samples = {(at, name): value for at, row in rows for name, value in (row["estimate"] or {}).items()}
    columns = {(at, column["name"], column["finding"]): column for at, row in rows for column in row["columns"]}
    effects, influences = ({key: found[name] for key, found in columns.items()} for name in ("effect", "influence"))
    groups: _Samples = {(at, group["cause"]): group["count"] for at, row in rows for group in row.get("groups", ())}
    skews: _Samples = {(at,): row.get("skew") for at, row in rows}
    figures = ("accuracy", "mae", "labelled")
    measured: _Samples = {(at, name): (row.get("measured") or {}).get(name) for at, row in rows for name in figures}
    tu_quantiles = status.windows.get(None, {}).get("tu_quantiles", {})
    of_column = ["segment", "column", "finding"]
    return [
        ("monitor_info", "The reference in use.", ["reference_id"], {(status.reference_id,): 1}),
        ("source_up", "Whether the source can be reached.", [], {(): status.source_reachable}),
        ("source_lag", "What the source holds that has not been read.", ["partition"], _by(status.lag)),
        ("watermark_timestamp_seconds", "The event time that the stream has reached.", [], {(): status.watermark}),
        ("checkpoint_timestamp_seconds", "When the state was last saved.", [], {(): status.checkpointed_at}),
        ("last_verdict_age_seconds", "How long ago a window was last judged.", [], {(): status.verdict_age}),
        ("verdict_period_seconds", "The window's length plus the allowed lateness.", [], {(): status.verdict_period}),
        ("window_tu", "Quantiles of TU in the last window.", ["level"], _by(tu_quantiles)),
        ("reference_tu", "Quantiles of TU in the reference.", ["level"], _by(status.reference_tu_quantiles)),
        ("alarm_firing", "Whether an alarm is firing.", ["kind", "segment"], alarms),
        ("alarm_info", "The cause of a firing alarm.", ["kind", "segment", "severity", "column", "cause"], causes),
        (
            "estimate",
            "The last window's estimated accuracy or error, and related figures.",
            ["segment", "figure"],
            estimates,
        ),
        ("skew", "The share of served answers that are not the model's, in the last window.", ["segment"], skews),
        ("measured", "The accuracy or error that the latest labels show.", ["segment", "figure"], measured),
        ("column_effect", "How far a column has moved in the last window.", of_column, dict(effects.items())),
        ("column_influence", "The share of predictions that its move changes.", of_column, dict(influences.items())),
        ("group_records", "The estimated size of a group in the last window.", ["segment", "cause"], groups),
        ("sink_up", "Whether a sink has taken all that it was sent.", ["sink"], _by(status.sinks_up)),
    ]


def _segment(name: str | None) -> str:
    """To Prometheus an empty label is no label, which stands for the whole stream."""
    return "" if name is None else name or '""'


def _by(values: Mapping[str, float]) -> _Samples:
    return {(label,): value for label, value in values.items()}


def _label(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
