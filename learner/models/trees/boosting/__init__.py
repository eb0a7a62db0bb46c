"""Gradient boosting: its rounds, quantised gradients, default regularisation and leaf renewal."""
