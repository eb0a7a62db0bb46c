"""One run: the driver, the mrjob job and its runners, the worker, dealing splits, checkpoints."""
