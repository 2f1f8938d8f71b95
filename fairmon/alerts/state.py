"""Alerts, and all that the monitor remembers about them between passes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from fairmon.checks.findings import Cause, Kind, LimitMemory, Memory
from fairmon.spec import Criterion

# `came_and_went`: it opened and resolved within one pass. `moved`: it is now placed on another group.
Reason = Literal["opened", "cause_found", "moved", "reminder", "resolved", "came_and_went"]


@dataclass(frozen=True)
class Alert:
    """One episode. Windows are their labels."""

    id: str
    key: str
    kind: Kind
    check: str
    attribute: str
    group: str
    since: str
    opened: str
    title: str
    summary: str
    resolved: str | None = None
    silenced_until: datetime | None = None
    causes: tuple[Cause, ...] = ()
    criteria: tuple[Criterion, ...] = ()
    closing_note: str = ""  # why it resolved, where that is not a return to the baseline

    @property
    def is_open(self) -> bool:
        return self.resolved is None

    def is_silenced(self, now: datetime) -> bool:
        return self.silenced_until is not None and now < self.silenced_until


@dataclass(frozen=True)
class Event:
    reason: Reason
    alert: Alert


@dataclass(frozen=True)
class Told:
    """What people last heard about an open alert."""

    at: datetime
    key: str
    causes: tuple[Cause, ...]  # all that were ever named, so that none is announced twice


@dataclass(frozen=True)
class State:
    alerts: tuple[Alert, ...] = ()
    told: Mapping[str, Told] = field(default_factory=dict)  # by id
    as_of: datetime | None = None
    checks: Memory = field(default_factory=Memory)
    limits: LimitMemory = field(default_factory=LimitMemory)

    def to_json(self) -> dict[str, Any]:
        return dict(_adapter().dump_python(self, mode="json"))

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "State":
        """A key that is missing takes its default, and one that is unknown is left out."""
        return _adapter().validate_python(dict(document))


@cache
def _adapter() -> TypeAdapter[State]:
    return TypeAdapter(State)


def alerts_json(state: State, now: datetime) -> list[dict[str, object]]:
    return [
        {
            "id": alert.id,
            "key": alert.key,
            "kind": alert.kind,
            "check": alert.check,
            "attribute": alert.attribute,
            "group": alert.group,
            "since": alert.since,
            "opened": alert.opened,
            "resolved": alert.resolved,
            "silenced_until": alert.silenced_until.isoformat()
            if alert.silenced_until and alert.is_silenced(now)
            else None,
            "causes": list(alert.causes),
            "criteria": list(alert.criteria),
            "summary": alert.summary,
        }
        for alert in state.alerts
    ]
