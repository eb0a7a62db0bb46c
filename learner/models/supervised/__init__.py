"""What the families that learn from labels share: losses, classes, metrics and curves."""
