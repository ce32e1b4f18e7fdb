"""Requests and their answers, without I/O: one daemon, a partition of a cluster and the simulation all use this."""
