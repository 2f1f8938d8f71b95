"""What a publisher is given."""

from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fairmon.config import Config
from fairmon.history import History
from fairmon.stats.measure import Panel, measure


@dataclass(frozen=True, eq=False)
class Record:
    """One monitor as stored. Publishers share it, so each window is measured once."""

    config: Config
    history: History
    alerts: Sequence[dict[str, Any]]  # as in the JSON of `fairmon alerts`

    @cached_property
    def panels(self) -> list[Panel]:
        """All windows."""
        return measure(self.history.everything(), self.history.attributes, self.history.spec)


# A publisher's own notes in the store, as JSON values. Each assignment is committed at once.
Ledger = MutableMapping[str, Any]
