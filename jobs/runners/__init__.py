"""Runners start and stop the tasks of a job. A runner subclasses `base.Runner` and has a line in `registry`."""
