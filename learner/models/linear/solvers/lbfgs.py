"""`--solver lbfgs`: the hybrid without its online pass."""

from functools import partial

from terafit.learner.models.linear.solvers.exact import converge, descent

solve = partial(converge, stage="L-BFGS", method=descent)
