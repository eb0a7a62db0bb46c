"""Gets terafit onto a cluster: archives of the environment for Hadoop, and transient clusters on EMR."""
