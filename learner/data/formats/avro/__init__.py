"""Avro container files. A schema is compiled to instructions, by which a kernel decodes rows straight to columns.

fastavro builds a dictionary for each row while it holds the GIL. On click rows of 40 columns that took over 20 times
as long as this decoder on one core, and over 50 times as long as turning the same rows in CSV into features.
"""
