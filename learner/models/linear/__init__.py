"""Linear models: losses, the online pass and L-BFGS."""
