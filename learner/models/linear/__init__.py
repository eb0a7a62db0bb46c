"""Linear models, which minimise Σ row weight·loss + (l2/2)‖w‖² + l1‖w‖₁ with an unpenalised intercept.

`training` builds a fit's `data`, runs one of the `solvers` on it, and makes the `model`. The solvers are built from
three kinds of method: `online` updates, `batch` steps on the full gradient, and `coordinate` steps.

Weights and gradients are *tables* of shape (1 + slots, outputs), whose row 0 is the intercept's. A *local* table
follows one rank's vocabulary, and a *shared* table follows the union of all ranks' slots.
"""
