"""The old name of `tables`."""

from terafit.outputs.tables import table_writer

weight_file = table_writer
