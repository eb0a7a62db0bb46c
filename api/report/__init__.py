"""The HTML page that `--report` writes about a fit. The plotting library loads only after the model is saved."""
