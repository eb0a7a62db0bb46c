"""What topic models and text clustering share: documents as bags of words, and pruning their vocabulary."""
