"""Train, tune, predict and evaluate, as both the command line and Python run them."""
