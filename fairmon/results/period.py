"""A period: the stored windows that start between two times."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property

from fairmon.config.values import parse_moment
from fairmon.core.errors import FairmonError
from fairmon.core.history import History, Rows
from fairmon.core.phrases import count_of
from fairmon.core.tally import Tally
from fairmon.core.windows import Calendar, When


@dataclass(frozen=True, eq=False)
class Period:
    """The windows that start at or after `start`, and before `end`."""

    history: History
    start: datetime
    end: datetime

    @classmethod
    def named(cls, history: History, start: When | None, end: When | None) -> "Period":
        """The period from `--from` to `--to`. An end that is left out is that of the stored windows."""
        calendar, stored = history.spec.calendar, list(history.rows)
        if not stored:
            raise FairmonError(f"No {calendar.unit} with rows has ended yet, so there is no period to give.")
        whole = cls.of_windows(history, stored[0], stored[-1])
        period = cls(
            history,
            whole.start if start is None else _moment(calendar, start, "--from"),
            whole.end if end is None else _moment(calendar, end, "--to"),
        )
        if start is not None and end is not None and period.end <= period.start:
            raise FairmonError("--to must be later than --from. The period ends just before --to.")
        if not period.windows:
            raise FairmonError(
                f"No stored {calendar.unit} starts within that period. The store holds {whole.dates}: "
                "change --from or --to."
            )
        return period

    @classmethod
    def of_windows(cls, history: History, first: int, last: int) -> "Period":
        return cls(history, history.spec.calendar.start(first), history.spec.calendar.end(last))

    @property
    def calendar(self) -> Calendar:
        return self.history.spec.calendar

    @cached_property
    def span(self) -> range:
        """All its windows, stored or not."""
        first, stop = (self.calendar.window_at(moment - timedelta.resolution) + 1 for moment in (self.start, self.end))
        return range(first, stop)

    @cached_property
    def windows(self) -> list[int]:
        """Its windows that have ended and have rows."""
        return [window for window in self.history.rows if window in self.span and window <= self.history.ended]

    @property
    def provisional(self) -> list[int]:
        """Its windows whose labels are still due."""
        final = self.history.final
        return [window for window in self.windows if window > final]

    @cached_property
    def tally(self) -> Tally:
        """Its rows, window by window."""
        return self.history.load(self.span.start, min(self.span.stop - 1, self.history.ended))

    @cached_property
    def without_early_outcomes(self) -> Tally:
        """`tally` with only the labels that are final."""
        return self.history.labels.final_only(self.tally)

    @cached_property
    def pooled(self) -> Tally:
        """All its windows as one, as in a `Dataset`."""
        return self.without_early_outcomes.pooled()

    @property
    def rows(self) -> Rows:
        return sum((self.history.rows[window] for window in self.windows), Rows())

    @property
    def previous(self) -> "Period":
        """The period before: as many calendar months, if this is a run of them, or else as many windows."""
        start, end = (moment.astimezone(self.calendar.zone) for moment in (self.start, self.end))
        if all((moment.day, moment.time()) == (1, time()) for moment in (start, end)):
            first, stop = (12 * moment.year + moment.month - 1 for moment in (start, end))
            year, month = divmod(first - (stop - first), 12)
            return Period(self.history, self.calendar.moment(date(year, month + 1, 1)), self.start)
        return Period.of_windows(self.history, self.span.start - len(self.span), self.span.start - 1)

    @property
    def dates(self) -> str:
        """What its stored windows cover, such as "6 Jan 2025 to 6 Apr 2025"."""
        return dates_of(self.calendar, self.windows[0], self.windows[-1])

    def describe(self) -> str:
        """Such as "13 weeks, 6 Jan 2025 to 6 Apr 2025"."""
        return f"{count_of(len(self.windows), self.calendar.unit)}, {self.dates}"

    def as_json(self) -> dict[str, object]:
        """`from` and `to` name exactly the stored windows, so they give the same period after later passes."""
        label = self.calendar.label
        windows = [label(window) for window in self.windows]
        return {"from": windows[0], "to": label(self.windows[-1] + 1), "windows": windows}

    def notes(self) -> list[str]:
        """Notes that say if the period is not complete, or still waits for outcomes."""
        unit, label, notes = self.calendar.unit, self.calendar.label, []
        if self.span.stop - 1 > self.history.ended:
            notes.append(f"The period is not complete: the store ends with the {unit} of {label(self.history.ended)}.")
        if (waiting := self.provisional) and self.history.spec.has_labels:
            notes.append(
                f"Outcomes are still due for {count_of(len(waiting), unit)}, from {label(waiting[0])} on. "
                "Pooled figures that need outcomes leave those rows out, and are provisional."
            )
        return notes


def dates_of(calendar: Calendar, first: int, last: int) -> str:
    """From the first window's first day to the last one's last day."""
    start, stop = (
        moment.astimezone(calendar.zone)
        for moment in (calendar.start(first), calendar.end(last) - timedelta(minutes=1))
    )
    form = "%b %Y %H:%M" if calendar.unit == "hour" else "%b %Y"
    return " to ".join(f"{moment.day} {moment.strftime(form)}" for moment in (start, stop))


def _moment(calendar: Calendar, when: When, flag: str) -> datetime:
    try:
        return calendar.moment(parse_moment(when))
    except ValueError as error:
        raise FairmonError(f"{flag} {str(when)!r} is not a time that can be used: {error}.") from None
