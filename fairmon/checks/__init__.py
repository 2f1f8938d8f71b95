"""From a history to findings: drift, standing limits and faults in the data."""

from fairmon.checks.power import Detectable, Sensitivity, baseline_notes, sensitivity

__all__ = ["Detectable", "Sensitivity", "baseline_notes", "sensitivity"]
