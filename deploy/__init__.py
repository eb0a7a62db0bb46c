"""Reaching a cluster: packing the environment, transient EMR clusters."""
