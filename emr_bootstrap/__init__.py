"""The EMR bootstrap action, shipped as package data."""
