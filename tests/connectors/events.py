"""Events for the tests of sinks and readers."""

from tu_transforms.alarms import events


def alert(place=0, type=events.FIRING, segment=None, time="2020-01-01T00:01:00Z", source="shop"):
    data = {"kind": "shift", "segment": segment, "message": f"alert {place} in {segment}", "reference_id": "r"}
    subject = events.subject("shift", segment)
    return events.event(source=source, subject=subject, type=type, place=place, time=time, data=data)


def flag(id="7"):
    return events.event(source="shop", subject=id, type=events.FLAGGED, place=id, time=None, data={"id": id})


def firing(place=0, segment=None, **facts):
    made = alert(place, segment=segment)
    made["data"] |= facts
    made["subject"] = events.subject(made["data"]["kind"], segment)
    return made


def ending(start, **facts):
    made = alert(start["id"], events.RESOLVED, start["data"]["segment"])
    return made | {"subject": start["subject"], "data": start["data"] | {"firing_id": start["id"]} | facts}
