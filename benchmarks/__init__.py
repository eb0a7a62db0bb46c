"""Benchmarks of terafit against other tools ("peers"): `python -m benchmarks --help`.

Each `*_suite.py` defines the cases for one page of docs/benchmarks/, and each `*peers.py` runs other libraries as
programs. `harness.py` times both sides, and `render.py` writes the tables.
"""
