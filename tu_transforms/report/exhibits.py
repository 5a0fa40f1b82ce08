"""What the page shows under the alarm of a group: its members, each beside the most similar training record."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from tu_transforms.alarms.rows import Row
from tu_transforms.output.state import Run
from tu_transforms.report import members, training
from tu_transforms.report.alarms import Alarm
from tu_transforms.report.folders import Output
from tu_transforms.report.groups import Group, Groups
from tu_transforms.report.lookup import Reader
from tu_transforms.report.settings import ReportSettings

_LOG = logging.getLogger(__name__)


@dataclass
class Member:
    """A member, and the training record that is most like it. Each content is as `Reader.likeness` returns it."""

    mention: members.Mention
    place: str
    content: Row | None = None
    nearest: Row | None = None


@dataclass
class Exhibit:
    """The group of an alarm."""

    group: Group | None
    """None if no window that is at hand has it."""
    words: list[str]
    is_copies: bool
    members: list[Member]
    """Those that its alert names, or else those of its last window. Each id comes once."""

    @property
    def shown(self) -> list[Member]:
        return self.members[:1] if self.is_copies else self.members

    @property
    def has_texts(self) -> bool:
        return any(
            found and found.get("texts") for member in self.members for found in (member.content, member.nearest)
        )


def of(alarms: Sequence[Alarm], groups: Groups) -> dict[int, Exhibit]:
    """Return the exhibits of those alarms that are about groups, by the alarms' numbers from 1."""
    found = {}
    for number, alarm in enumerate(alarms, 1):
        if alarm.group_number is None:
            continue
        group = groups.of_alarm(alarm)
        if alarm.facts:
            entry, window, reference_id = alarm.facts["groups"][0], alarm.facts["window"], alarm.facts["reference_id"]
        elif group:
            entry, window, reference_id = group.latest, group.last, group.reference_id
        else:
            found[number] = Exhibit(None, [], False, [])
            continue
        places = dict(zip(entry["ids"], entry["nearest"], strict=True))
        own = [Member(members.Mention(name, window, group, reference_id), place) for name, place in places.items()]
        found[number] = Exhibit(group, entry.get("words", []), entry["copies"], own)
    return found


def add_contents(exhibits: Sequence[Exhibit], outputs: Sequence[Output], run: Run, given: ReportSettings) -> None:
    """Look members up in the monitored files, and their most similar records in the training files."""
    shown = [member for exhibit in exhibits for member in exhibit.shown]
    if shown and given.inputs:
        _add_own(shown, outputs, Reader(run, given), given.inputs)
    # Another reference was built from other files, which may well have the same names.
    current = [member for member in shown if member.mention.reference_id == run.reference_id]
    if current and given.training:
        _add_nearest(current, Reader(run, given, of_training=True), given.training)


def _add_own(shown: Sequence[Member], outputs: Sequence[Output], reader: Reader, patterns: Sequence[str]) -> None:
    scores = members.scores_of([member.mention for member in shown], outputs)
    records = [row | {"member": member} for member, row in zip(shown, scores, strict=True) if row]
    for record, chunk in reader.find(records, patterns):
        record["member"].content = reader.likeness(chunk)
    if records and all(member.content is None for member in shown):
        _LOG.warning("The members of the groups are not in that `inputs`. Give the files that were monitored.")


def _add_nearest(shown: Sequence[Member], reader: Reader, patterns: Sequence[str]) -> None:
    places = {member.place for member in shown}
    found = training.find(places, patterns, reader.stated, reader.unpack)
    contents = {place: reader.likeness(chunk) for place, chunk in found}
    for member in shown:
        member.nearest = contents.get(member.place)
    if lacking := sorted(places - contents.keys()):
        _LOG.warning(
            f"Some training records, such as {lacking[0]!r}, are not shown, since no file of `training` has them or "
            "several may. Give just the files that the reference was built from, in folders of the same names."
        )
