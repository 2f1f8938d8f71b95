"""Whether the rows that were left out could change some group's figures, however few they are in the whole log.

A stratum is a group's rows, or those of one class, one decision or one end of the scores. It is harmed if it has lost
more than `max_rejected` of its rows beyond what the rest of the log lost, and chance does not explain that.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fairmon.core.arrays import Bools, Floats, ratio, root
from fairmon.core.chance import FALSE_ALARMS, surprise, z_of_difference
from fairmon.core.groups import EVERYONE, MISSING, Attribute
from fairmon.core.history import FEWEST_ROWS, LATE_POSITIVE, Loss, Rows
from fairmon.core.phrases import name_of
from fairmon.core.spec import JOINER, Spec
from fairmon.core.tally import UNLABELLED, UNSCORED, Tally

BAD_BAND = "?"  # the group of a number that cannot be read
UNDECIDED = 2  # beside the decisions 0 and 1, for a rejected row
BAD_SCORES = ("bad score", "score outside 0 to 1")
BAD_LABELS = ("bad label", "bad label time", "conflicting labels")
_LOPSIDED = 0.1  # an odds ratio. Real populations do differ severalfold, but seldom by an order of magnitude
_Z_BLANK = 4.0  # each window and each group column is tested
_TAIL = 0.2  # of the scores, at each end. An unreadable label's class shows in its score
_MOST_KEPT = 20  # losses of one window, which bounds the size of its account

_LABEL, _DECISION, _END = np.indices((3, 3, 3)).reshape(3, -1)
_STRATA = np.array([_LABEL >= 0, _LABEL == 0, _LABEL == 1, _DECISION == 0, _DECISION == 1, _END == 0, _END == 1], float)
_ALL, _CLASSES, _DECISIONS, _POSITIVES = 0, slice(1, 3), slice(3, 5), 2


class LossFinder:
    """Sorts one window's lost rows into strata. All tallies are numbered by the cells of `like`."""

    def __init__(self, spec: Spec, like: Tally) -> None:
        self._spec, self._names, self._groups_of_cell = spec, list[tuple[str, ...]](), []
        for columns in spec.splits:
            groups, group_of_cell = like.cells_of(columns)
            self._groups_of_cell.append(group_of_cell.astype(np.int64) + len(self._names))
            self._names += [(JOINER.join(columns) or EVERYONE, *(values or [EVERYONE])) for values in groups]
        # A rejected row may lack its group for the very reason that it is rejected.
        self._is_named = np.array([not {MISSING, BAD_BAND} & {*values} for _, *values in self._names])

    def losses(self, kept: Tally, lost: Mapping[str, Tally]) -> tuple[Loss, ...]:
        """The strata that have lost more than their share, most surprising first. `lost` is by reason."""
        scored = kept.scored()
        below = np.cumsum(np.bincount(scored.bin, scored.count, 1))
        ends = np.searchsorted(below, below[-1] * np.array([_TAIL, 1 - _TAIL]))
        counts = self._counts(kept, ends)
        found = [each for why, rows in lost.items() for each in self._of(why, counts, self._counts(rows, ends))]
        return tuple(loss for _, loss in sorted(found, reverse=True)[:_MOST_KEPT])

    def _counts(self, tally: Tally, ends: Sequence[int] | Floats) -> Floats:
        """[label, decision and end of the scores; group]"""
        end = np.where(tally.bin > ends[1], 1, np.where((tally.bin < ends[0]) & (tally.bin != UNSCORED), 0, 2))
        kind, size = (tally.label * 3 + tally.decision) * 3 + end, len(self._names)
        each = (
            np.bincount(kind * size + groups[tally.cell], tally.count, 27 * size) for groups in self._groups_of_cell
        )
        return np.reshape(sum(each), (27, size))

    def _of(self, reason: str, kept: Floats, lost: Floats) -> Iterator[tuple[float, Loss]]:
        rows, dropped = _STRATA @ (kept + lost), _STRATA @ lost
        share, at_stake = rows / rows[_ALL, 0], rows
        # Rows whose class or decision cannot be read may all belong to the rarer one.
        if reason in BAD_LABELS:
            at_stake = np.minimum(rows, rows[_CLASSES].min(axis=0) + dropped)
            labelled = _STRATA @ (kept * (_LABEL != UNLABELLED)[:, None] + lost)
            share = np.maximum(share, labelled / labelled[_ALL, 0])  # the fault may strike only rows with a label
        elif reason == "bad decision" or (reason in BAD_SCORES and self._spec.has_decision and not self._spec.decision):
            at_stake = np.minimum(rows, rows[_DECISIONS].min(axis=0) + dropped)
        total = dropped[_ALL, 0]
        if reason == LATE_POSITIVE:  # these are one class by their nature, so chance is no excuse
            share, dropped = 0 * share, dropped * (np.arange(len(_STRATA)) == _POSITIVES)[:, None]
        is_material = (_excess(dropped, total, share) > self._spec.max_rejected * at_stake) & self._is_named
        for stratum, group in np.argwhere(is_material).tolist():
            attribute, *values = self._names[group]
            figures = int(dropped[stratum, group]), int(at_stake[stratum, group]), round(share[stratum, group], 9)
            loss = Loss(reason, attribute, JOINER.join(values), stratum, *figures[:2], float(figures[2]))
            yield surprise(loss.dropped, total, loss.share), loss


def harms(accounts: Mapping[int, Rows], spec: Spec, cells: int) -> list[tuple[int, Loss]]:
    """The losses that are shown to be harmful, each with its first window: the worst one for each group, worst first.

    Windows are judged alone and in blocks of 4, 16, 64…, since a small group loses too few rows in one to tell.
    The more `cells` a log has, the more strata are tested, and the less likely by chance a loss must be.
    """
    windows, worst = list(accounts.items()), dict[tuple[str, str], tuple[float, int, Loss]]()
    needed = math.log(max(cells * len(windows), 1) / FALSE_ALARMS)
    spans = (4**power for power in range(math.ceil(math.log(max(len(windows), 1), 4)) + 1))
    for span in spans if any(rows.losses for rows in accounts.values()) else ():
        for start in range(0, len(windows), span):
            for first, total, loss in _pooled(windows[start : start + span]):
                evidence = surprise(loss.dropped, total, loss.share)
                is_shown = loss.dropped >= FEWEST_ROWS if loss.reason == LATE_POSITIVE else evidence > needed
                if is_shown and _excess(loss.dropped, total, loss.share) > spec.max_rejected * loss.at_stake:
                    key = loss.attribute, loss.group
                    worst[key] = max(worst.get(key, (0.0, first, loss)), (evidence, first, loss))
    return [(first, loss) for _, first, loss in sorted(worst.values(), reverse=True)]


def thinned_by_blanks(counts: Floats, attribute: Attribute, repeats: Floats, spec: Spec) -> Bools:
    """[window, group]: the groups that may have lost too many rows of one decision or class to `MISSING`.

    `counts` is [label, decision, window, group]. People who name no group may differ from the rest, so blanks count
    only where their odds on one side are under a tenth of the other's. The excess may then all be any one group's.
    """
    found = np.zeros(counts.shape[2:], bool)
    for is_blank in (np.array(column) == MISSING for column in zip(*attribute.values, strict=True)):
        for sides in (counts.sum(axis=0), counts[:UNLABELLED].sum(axis=1)) if is_blank.any() else ():
            blank, named = (sides[..., each].sum(axis=-1, keepdims=True) for each in (is_blank, ~is_blank))
            due = ratio(blank, named, 0.0)[::-1] * named
            is_shown = (
                z_of_difference(blank + named, blank) > _Z_BLANK * root(repeats[:, is_blank].max(axis=1))[:, None]
            )
            is_lopsided = blank[::-1] * named < _LOPSIDED * blank * named[::-1]
            found |= (is_shown & is_lopsided & (blank - due > spec.max_rejected * sides)).any(axis=0) & ~is_blank
    return found


def whose(loss: Loss) -> str:
    return "the log" if loss.attribute == EVERYONE else name_of((loss.attribute, loss.group))


def describe(loss: Loss) -> str:
    """A sentence on a harmful loss. It does not say which class was rejected, which could tell someone's outcome."""
    share = f"{min(loss.dropped / max(loss.at_stake, 1), 1):.0%}"
    if loss.reason == LATE_POSITIVE:
        return (
            f"About {share} of the positives of {whose(loss)} became known only after `labels.horizon`. They count as "
            "unlabelled, while late negatives count as negatives, so the base rate is too low."
        )
    return (
        f"At least {loss.dropped:,} rows of {whose(loss)} were rejected ({loss.reason}), and not at random. They may "
        f"be {share} of one class or one decision there, more than max_rejected allows, so its figures could be wrong."
    )


def _pooled(block: Sequence[tuple[int, Rows]]) -> Iterator[tuple[int, int, Loss]]:
    """Each stratum's loss over these windows, after its first window and all the rows that were lost for its reason.

    In a window that lists no loss for it, a stratum is taken to have lost nothing and to have had its usual share.
    """
    listed = defaultdict(list)
    for window, rows in block:
        for loss in rows.losses:
            listed[loss[:4]].append((window, rows.read, loss))
    whole = sum((rows for _, rows in block), Rows()) if listed else Rows()
    for each in listed.values():
        windows, read, losses = zip(*each, strict=True)
        pooled = losses[0]._replace(
            dropped=sum(loss.dropped for loss in losses),
            at_stake=round(sum(loss.at_stake for loss in losses) * whole.read / sum(read)),
            share=sum(loss.share * rows for loss, rows in zip(losses, read, strict=True)) / sum(read),
        )
        yield windows[0], whole.rejected.get(pooled.reason, pooled.dropped), pooled


def _excess(dropped: Floats | float, total: float, share: Floats | float) -> Floats:
    """How many more rows a stratum lost than it would have at the rate of the rest."""
    return np.asarray(dropped - (total - dropped) * ratio(share, 1 - share, 0.0)) * (np.asarray(share) < 1)
