"""CSV and TSV: dialect detection, the tokeniser, and finding the first row of a split."""
