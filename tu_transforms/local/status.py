"""What a running monitor shows of itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Status:
    """A snapshot. Times are seconds since the epoch."""

    name: str
    reference_id: str
    totals: Mapping[str, int] = field(default_factory=dict)
    """Records `read`, `scored`, `flagged`, `rejected` and `late`; `windows`, of which `shifted` and `too_small`;
    `alerts`, of which `alarms` were firing ones. A count of zero may be absent."""
    lag: Mapping[str, int] = field(default_factory=dict)
    """By partition."""
    source_reachable: bool = True
    watermark: float | None = None
    checkpointed_at: float | None = None
    tu_quantiles: Mapping[str, float] = field(default_factory=dict)
    """Of the last window, by level."""
    reference_tu_quantiles: Mapping[str, float] = field(default_factory=dict)
    firing: tuple[tuple[str, str | None], ...] = ()
    """The kind and segment of each alarm that is firing."""
    sinks_up: Mapping[str, bool] = field(default_factory=dict)
    """Whether each sink took the last events that it was sent."""
