"""The measurements behind docs/scale.md: `python -m benchmarks.scale --help`."""
