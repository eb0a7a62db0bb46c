"""The rows that a linear model is fitted to: their folds, column statistics and scaling."""
