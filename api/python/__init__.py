"""The Python API. Users reach its public names through `terafit` itself."""
