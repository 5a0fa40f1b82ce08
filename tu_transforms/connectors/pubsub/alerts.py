"""The messages of a Pub/Sub subscription, for the reader of alerts."""

import contextlib
import logging
import math
from collections.abc import Generator

from google.api_core.exceptions import ServerError, TooManyRequests

from tu_transforms import retry
from tu_transforms.connectors.addresses import PubSubAddress
from tu_transforms.connectors.outages import OutageLog
from tu_transforms.connectors.pubsub.subscription import FAILURES, Subscription
from tu_transforms.errors import InputError

_QUIET_SECONDS, _MOST_HELD = 3.0, 50


def messages(address: PubSubAddress, follow: bool) -> Generator[bytes, None, None]:
    """Yield messages, and acknowledge each when the next is asked for. A few quiet seconds count as the end."""
    outages = OutageLog(logging.getLogger(__name__))
    patiently = retry.attempts(
        (ServerError, TooManyRequests),
        math.inf if follow else 0,
        on_failure=lambda error: outages.warn("read", f"Cannot read {address}: {error}"),
    )
    try:
        with contextlib.closing(Subscription(address, _MOST_HELD)) as subscription:
            while (message := patiently(subscription.take, _QUIET_SECONDS)) or follow:
                if message:
                    yield message.data
                    patiently(subscription.acknowledge, [message])
            subscription.check()
    except FAILURES as error:
        raise InputError(f"Cannot read {address}: {error}") from None
