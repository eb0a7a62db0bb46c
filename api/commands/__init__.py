"""The work of each command, between the user's options and a job. It is shared by the command line and Python."""
