"""What the families that learn from labels share: their settings, label encoding, and base model and trainer."""
