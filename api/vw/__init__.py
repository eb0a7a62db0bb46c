"""Vowpal Wabbit's command line and model files, on terafit's learner."""
