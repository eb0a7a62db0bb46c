"""Growing one tree: gradient pairs, histograms, split finding, and the serial and parallel tree learners."""
