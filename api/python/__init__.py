"""terafit from Python. Users reach these names through `terafit` itself."""
