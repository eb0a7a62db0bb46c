"""Coordinate methods: dual steps on rows, as in LIBLINEAR, and primal steps on columns, as in glmnet."""
