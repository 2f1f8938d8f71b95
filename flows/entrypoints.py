"""The flows that prefect.yaml deploys. Add your own steps around them here."""

from fairmon.flows import backfill, monitor

__all__ = ["backfill", "monitor"]
