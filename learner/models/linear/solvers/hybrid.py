"""`--solver hybrid`: an online pass on each worker, then L-BFGS from the weighted average of their weights.

After Agarwal, Chapelle, Dudík and Langford, "A Reliable Effective Terascale Linear Learning System" (2014).
"""

from functools import partial

from terafit.learner.models.linear.solvers.convergence import batch_steps, converge

solve = partial(converge, stage="L-BFGS", method=batch_steps, online_start=True)
