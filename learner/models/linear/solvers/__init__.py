"""The solvers that `--solver` names. Each is a line in `registry` and a module with a function `solve(fit, state)`.

`solve` yields rounds, from the start or from an earlier round's state. A state holds `weights`, `l2`, `passes` and
whatever else the solver needs. Arrays whose names end in `weights`, `squares` or `scales` have a row for each slot.
"""
