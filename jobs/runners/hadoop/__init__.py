"""The hadoop runner, whose workers are the map tasks of a Hadoop streaming job on YARN."""
