"""The solvers that `--solver` names: a line in `catalogue.py`, and a module here with a function `solve`.

Each advances in rounds, from the start or from a round's state. A state holds `weights`, `l2` and `passes`, and
whatever else the solver wants saved or reported. Arrays whose names end in `weights`, `squares` or `scales` have
a row for each slot.
"""
