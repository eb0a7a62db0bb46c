"""The sparse text formats, VW and LIBSVM, whose compiled parsers write hashed rows directly."""
