"""A simulated test bed for the drift alerts. Run `python -m benchmarks.testbed --help`."""
