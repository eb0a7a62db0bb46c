"""ORC. Arrow decodes the stripes, and the footers say what Arrow does not."""
