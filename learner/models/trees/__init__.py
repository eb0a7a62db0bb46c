"""Decision trees, random forests and gradient boosting, on one histogram builder."""
