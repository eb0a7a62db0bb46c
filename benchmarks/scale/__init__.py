"""The measurements behind docs/benchmarks/scale.md: `python -m benchmarks.scale --help`."""
