"""Runs one of terafit's commands on EMR.

The submitter checks what it can, stages a run folder in S3 and starts a cluster with one step. The step runs
the command, and keeps its output and result in that folder, where the submitter or anyone else reads them.
"""
