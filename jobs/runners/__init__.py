"""The ways to start the tasks of a job. `base` says what each must do."""
