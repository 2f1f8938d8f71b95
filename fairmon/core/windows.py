"""Windows of time. A window is an integer that counts from 1970, so that neighbours differ by one."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from fairmon.core.errors import FairmonError, did_you_mean

Unit = Literal["hour", "day", "week", "month", "quarter", "year"]
When = str | date | datetime  # as a user gives a time
MONTHS = {"month": 1, "quarter": 3, "year": 12}
THURSDAY = 3  # 1970-01-01, in days since Monday
POOLED = -(2**31)  # stands for the window of rows that are not split by time

_EPOCH = date(1970, 1, 1)
_PER_YEAR = {"hour": 8766.0, "day": 365.25, "week": 365.25 / 7, "month": 12.0, "quarter": 4.0, "year": 1.0}


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {zone.casefold(): zone for zone in available_timezones()}
    if name.casefold() in known:
        return ZoneInfo(known[name.casefold()])
    places = [zone for zone in known.values() if "/" in zone and not zone.startswith("Etc/")]  # PST is not MST
    hint = did_you_mean(name, places) or " Use a name such as 'UTC' or 'Europe/Paris'."
    raise FairmonError(f"The timezone {name!r} is unknown.{hint}")


@dataclass(frozen=True)
class Calendar:
    unit: Unit = "week"
    timezone: str = "UTC"

    @cached_property
    def zone(self) -> ZoneInfo:
        return find_zone(self.timezone)

    @property
    def per_year(self) -> float:
        return _PER_YEAR[self.unit]

    @cached_property
    def hour_phase(self) -> int:
        """Seconds past the UTC hour at which local hours begin: 1800 in India."""
        return int(datetime(2025, 1, 1, tzinfo=self.zone).timestamp()) % 3600

    def moment(self, when: date | datetime) -> datetime:
        """`when` in UTC. A date is its midnight, and a time without a zone is local."""
        if not isinstance(when, datetime):
            when = datetime.combine(when, time())
        return (when if when.tzinfo else when.replace(tzinfo=self.zone)).astimezone(UTC)

    def window_at(self, when: datetime) -> int:
        if self.unit == "hour":
            return int((when.timestamp() - self.hour_phase) // 3600)
        day = when.astimezone(self.zone).date()
        if self.unit in MONTHS:
            return ((day.year - 1970) * 12 + day.month - 1) // MONTHS[self.unit]
        days = (day - _EPOCH).days
        return days if self.unit == "day" else (days + THURSDAY) // 7

    def time_of(self, text: str) -> datetime:
        """Returns the time of a window's label, or of any text in ISO form."""
        return self.moment(datetime.fromisoformat(text))

    def window_of(self, text: str) -> int:
        return self.window_at(self.time_of(text))

    def start(self, window: int) -> datetime:
        """The window's first instant, in UTC so that adding a duration is exact."""
        window = int(window)
        if self.unit == "hour":
            return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=window * 3600 + self.hour_phase)
        if self.unit in MONTHS:
            years, month = divmod(window * MONTHS[self.unit], 12)
            return self.moment(date(1970 + years, month + 1, 1))
        return self.moment(_EPOCH + timedelta(days=window if self.unit == "day" else window * 7 - THURSDAY))

    def end(self, window: int) -> datetime:
        return self.start(window + 1)

    def last_ended(self, when: datetime) -> int:
        return self.window_at(when) - 1

    def inside(self, start: datetime, end: datetime) -> range:
        """The whole windows from `start` up to, and without, `end`."""
        first = self.window_at(start)
        return range(first if self.start(first) >= start else first + 1, self.window_at(end))

    def label(self, window: int) -> str:
        """The start as an ISO date. Hours add the time, and the offset that tells a repeated hour apart."""
        if window == POOLED:
            return "all"
        start = self.start(window).astimezone(self.zone)
        return start.isoformat() if self.unit == "hour" else start.date().isoformat()
