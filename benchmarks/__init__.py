"""terafit beside its peers: `python -m benchmarks --help`. The method is in docs/performance.md."""
