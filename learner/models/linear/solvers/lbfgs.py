"""`--solver lbfgs`: preconditioned L-BFGS from the constant model."""

from functools import partial

from terafit.learner.models.linear.solvers.convergence import batch_steps, converge

solve = partial(converge, stage="L-BFGS", method=batch_steps)
