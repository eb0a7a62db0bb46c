"""Full-gradient optimisation: the objective, L-BFGS and its preconditioner, and the path of L2 penalties."""
