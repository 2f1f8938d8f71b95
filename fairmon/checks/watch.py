"""Incidents: finding a new one, following it, and seeing that it is over."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fairmon.arrays import Bools
from fairmon.checks.findings import Account, Incident, Peak, Subject
from fairmon.checks.locate import locate, onset
from fairmon.checks.look import Look, Reading, Sides
from fairmon.checks.scene import Scene

# Takes an incident, the look, the incident's own cells, and their figures; returns it with its causes.
Diagnose = Callable[[Incident, Look, Bools, Account], Incident]

_YOUNG = 8  # windows after opening in which the group and the start may still be corrected
_GONE = 12.0  # χ² in favour of "back at the baseline" over "as it was"
_QUIET = 3.0
_MOST_PER_LOOK = 20


class Watch:
    def __init__(self, scene: Scene, incidents: Sequence[Incident], diagnose: Diagnose | None = None) -> None:
        self.scene, self.incidents, self._diagnose = scene, list(incidents), diagnose

    def step(self, look: Look) -> list[tuple[Incident | None, Incident]]:
        """Each incident as it was, if it was, and as it is. One that `is_over` leaves the list."""
        earlier, incidents = list(self.incidents), self.incidents
        for index, incident in enumerate(earlier):
            incidents[index] = self._correct(incident, [*incidents[:index], *incidents[index + 1 :]], look)
        while len(incidents) < len(earlier) + _MOST_PER_LOOK and (found := self._search(look)):
            incidents.append(found)
        for index, incident in enumerate(incidents):
            incidents[index] = self._follow(incident, [*incidents[:index], *incidents[index + 1 :]], look)
        self.incidents = [incident for incident in incidents if not is_over(incident)]
        return [*zip(earlier, incidents, strict=False), *((None, new) for new in incidents[len(earlier) :])]

    def _cells(self, subject: Subject) -> Bools:
        return self.scene.cells_of(subject) & self.scene.familiar

    def _steady(self, incidents: Sequence[Incident]) -> Bools:
        steady = self.scene.familiar.copy()
        for incident in incidents:
            steady &= ~self.scene.cells_of(incident.subject)
        return steady

    def _own(self, subject: Subject, others: Sequence[Incident]) -> Bools:
        """The cells that no other incident shares, unless it spans them all."""
        cells = self._cells(subject)
        return cells & self._steady(
            [other for other in others if (cells & ~self.scene.cells_of(other.subject)).any()]
        )

    def _areas(self, incidents: Sequence[Incident]) -> Iterator[tuple[Bools, bool]]:
        """Where a further change can show, and whether those cells are drifting already."""
        if (steady := self._steady(incidents)).any():
            yield steady, False
        for incident in incidents:
            if np.count_nonzero(self._cells(incident.subject)) > 1:
                own = self._own(incident.subject, [other for other in incidents if other is not incident])
                if np.count_nonzero(own) > 1:
                    yield own, True

    def _search(self, look: Look) -> Incident | None:
        scene, stream = self.scene, look.stream
        taken = [incident.subject for incident in self.incidents]
        for cells, drifting in self._areas(self.incidents):
            reading = look.groups(cells, look.spans, drifting)
            strength = reading.strength
            if drifting:
                strength *= [signal.is_cause for signal in stream.signals]
                strength *= reading.shift.change**2 >= _QUIET**2 * reading.shift.variance
            if taken:
                strength[np.isin(reading.area.groups, [scene.number[subject] for subject in taken])] = 0
            row, span, signal = map(int, np.unravel_index(np.argmax(strength), strength.shape))
            if strength[row, span, signal] < 1:
                continue
            seen_in = scene.subjects[reading.area.groups[row]]
            subject = locate(look, reading, span, signal, seen_in, taken, stay=False)
            since = onset(look, self._sides(subject, self.incidents), signal, look.window)
            row = int(np.searchsorted(reading.area.groups, scene.number[subject]))
            at = (row, span, signal)
            peak = Peak(stream.names[signal], float(reading.own[at]), abs(float(reading.z[at])), look.window)
            return Incident(subject, since, look.window, {stream.source: peak})
        return None

    def _sides(self, subject: Subject, others: Sequence[Incident]) -> Sides:
        own, cells = self._own(subject, others), self._cells(subject)
        own = own if own.any() else cells
        wider = [other for other in others if not (cells & ~self.scene.cells_of(other.subject)).any()]
        if wider:
            parent = min(wider, key=lambda other: self._cells(other.subject).sum())
            rest = self._own(parent.subject, [other for other in others if other is not parent]) & ~cells
            if rest.any():
                return Sides(subject, own, rest, drifting=True)
        return Sides(subject, own, self._steady(others) & ~cells, drifting=False)

    def _correct(self, incident: Incident, others: Sequence[Incident], look: Look) -> Incident:
        """The first evidence can point at a part of the group that changed, or at one that contains it."""
        source, peak = max(incident.peaks.items(), key=lambda item: item[1].z)
        age = look.window - incident.opened
        if source != look.stream.source or not 0 <= age <= _YOUNG or peak.signal not in look.stream.names:
            return incident
        signal, subject = look.stream.names.index(peak.signal), incident.subject
        cells = self._cells(subject)
        home = next((area for area in self._areas(others) if (area[0] & cells).any()), None)
        if home is not None:
            reading = look.groups(home[0], [min(look.reach, look.window - incident.since + 1)], home[1])
            if reading.strength[:, 0, signal].max() >= 1:
                subject = locate(
                    look, reading, 0, signal, subject, [each.subject for each in others], stay=True
                )
        since = onset(look, self._sides(subject, others), signal, incident.opened)
        if subject == incident.subject:
            return replace(incident, since=since)
        return Incident(subject, since, incident.opened, {source: replace(peak, z=0.0)})

    def _follow(self, incident: Incident, others: Sequence[Incident], look: Look) -> Incident:
        stream, source = look.stream, look.stream.source
        sides = self._sides(incident.subject, others)
        # Labels that lag may not have reached the start yet, and can still show an earlier change.
        age = min(look.reach, look.window - incident.since + 1)
        spans = [*(span for span in look.spans if span < age), age] if age > 0 else look.spans
        reading = look.whole(sides, spans)
        strength = reading.strength[0]
        if not reading.enough[0].any() or (age <= 0 and strength.max() < 1):
            return incident

        # The figures are those since the start, unless a further cause shows only in the newest windows.
        causes = [signal.is_cause for signal in stream.signals]
        newer = strength * (strength[-1] < 1) * causes if age > 0 else strength
        span = int(np.argmax(newer.max(axis=1))) if newer.max() >= 1 else len(spans) - 1
        peak = incident.peaks.get(source)
        if strength[span].max() >= 1 or (peak and peak.z == 0):
            signal = int(
                np.argmax(np.abs(reading.z[0, span]) * (strength[span] >= min(1, strength[span].max())))
            )
            z = abs(float(reading.z[0, span, signal]))
            if peak is None or z > peak.z:
                peak = Peak(stream.names[signal], float(reading.own[0, span, signal]), z, look.window)
        if peak:
            peak = replace(peak, over=look.window if _is_gone(peak, reading, look) else None)
            incident = replace(incident, peaks={**incident.peaks, source: peak})

        moves = {
            name: reading.move(span, signal)
            for signal, name in enumerate(stream.names)
            if reading.enough[0, span, signal]
        }
        left_out = self._cells(incident.subject) & ~sides.own
        without = tuple(
            other.subject
            for other in (others if left_out.any() else ())
            if (self.scene.cells_of(other.subject) & left_out).any()
            and not (self.scene.cells_of(other.subject) & sides.own).any()
        )
        account = Account(look.window - spans[span] + 1, look.window, moves, without)
        # Once a change fades, keep the figures that describe it rather than water them down.
        fading = peak is not None and np.abs(reading.z[0]).max() < 0.9 * peak.z
        if fading and source in incident.accounts and newer.max() < 1:
            return incident
        incident = replace(incident, since=min(incident.since, account.first))
        if self._diagnose:
            return self._diagnose(incident, look, sides.own, account)
        return replace(incident, accounts={**incident.accounts, source: account})


def is_over(incident: Incident) -> bool:
    return all(peak.over is not None for peak in incident.peaks.values())


def _is_gone(peak: Peak, reading: Reading, look: Look) -> bool:
    """Whether two or more of the newest windows are shown to be back at the baseline."""
    signal = look.stream.names.index(peak.signal)
    spans = np.array(reading.spans)
    change, error = reading.own[0, :, signal], reading.error[0, :, signal]
    shown = ((change - peak.change) ** 2 - change**2) / error**2 >= _GONE
    quiet = ~((np.abs(reading.z[0]) >= _QUIET) & reading.material[0]).any(axis=1)
    recent = (spans >= 2) & (spans <= look.window - peak.window) & reading.enough[0, :, signal]
    return bool(np.any(recent & np.logical_and.accumulate(quiet) & (shown | (spans == look.scene.longest))))
