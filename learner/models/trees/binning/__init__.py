"""From parsed rows to a binned dataset: ingest, value counts, bin boundaries, bin mapper and feature bundling."""
