"""Several daemons that serve the same streams. JetStream orders and replicates; docs/cluster.md explains."""
