"""`--solver hybrid`: an online pass on each worker, their weighted average, then L-BFGS.

After Agarwal, Chapelle, Dudík and Langford, "A Reliable Effective Terascale Linear Learning System" (2014).
"""

from functools import partial

from terafit.learner.models.linear.solvers.exact import converge, descent

solve = partial(converge, stage="L-BFGS", method=descent, online_start=True)
