"""The key under which each live source's positions are stored.

A topic's key leaves its brokers out, so that they can be renamed. Only topics that share a name need them.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tu_transforms.connectors.addresses import Address, KafkaAddress


def keyed(sources: Sequence[Address], positions: Mapping[str, Any]) -> dict[str, Address]:
    """Return the sources by their keys. A topic keeps its key when others of its name come, go or change places."""
    found: dict[str, Address] = {}
    namesakes: dict[str, list[KafkaAddress]] = {}
    for source in sources:
        if not isinstance(source, KafkaAddress):
            found[str(source)] = source
        elif not any(map(source.is_same, namesakes.setdefault(source.topic, []))):
            namesakes[source.topic].append(source)
    for topics in namesakes.values():
        found |= {key: dataclasses.replace(topic, stored_as=key) for key, topic in _keyed(topics, positions).items()}
    return found


def _keyed(topics: list[KafkaAddress], positions: Mapping[str, Any]) -> dict[str, KafkaAddress]:
    name = topics[0].topic
    free = [key for key in positions if key.startswith("kafka://") and key.endswith(f"/{name}")]
    found: dict[str, KafkaAddress] = {}
    for key in list(free):
        earlier = KafkaAddress(positions[key].get("brokers", ""), name)
        if heirs := [topic for topic in topics if topic.is_same(earlier) and topic not in found.values()]:
            found[key] = heirs[0]
            free.remove(key)
    for topic in [topic for topic in topics if topic not in found.values()]:
        # Its brokers may have been renamed. If it is another topic, its id shows that, and it is read from its start.
        found[free.pop(0) if free else str(topic) if len(topics) > 1 else topic.key] = topic
    return found
