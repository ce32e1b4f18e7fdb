"""Several daemons that serve the same streams, by state machine replication over NATS JetStream.

Each stream's name hashes to a *partition*. A partition has a *log* in JetStream, which puts its changes in one order
and stores them durably. A few daemons each keep a *replica* of the partition in memory, by applying the log's records
in that order. Applying a record is deterministic, so replicas at the same position in the log are equal, and no leader
has to be elected. Any daemon takes any request, whether or not it has a replica of the partitions concerned.

The cluster's code runs in an asyncio loop on a thread of its own, the *cluster thread*. The daemon's main thread still
owns the sockets, and `service` passes requests from one thread to the other.

One write, such as a batch of observations:

1. `service` hands the request to the cluster thread.
2. `writes` and `splitting` turn it into one record for each partition that it touches.
3. `node` appends each record to its partition's `log`, and notifies the partition's replicas over the `bus`.
4. Each `replica` fetches any earlier records that it lacks, applies them and this one to its `partition_state`, and
   sends back an ack with the record's result.
5. Once every responsive replica has sent its ack, `writes` merges the partitions' results into the client's reply.

One read, such as a query of one stream:

1. `service` hands the request to the cluster thread.
2. `reads` finds the stream's partition, and `node` asks one of its replicas: its own, if it has one.
3. That `replica` appends an empty record, a *barrier*, and applies the log up to it. It then has every write that was
   acknowledged before the read began.
4. Its `partition_state` answers with the same code as a single daemon. For a read over many streams, the replicas
   send copies of the streams instead, and `reads` runs that code on the copies.

The other modules support these two paths:

- `backend` starts and stops all of this for the daemon.
- `records` defines what is stored and sent, and `chunks` cuts it to the size that NATS accepts.
- `members` and `clocks` work out from heartbeats who is alive and what time it is, and `status` reports on it.
- `maintenance` opens and closes replicas as daemons come and go, and runs their periodic jobs.
- `snapshots` stores copies of a partition, so that its log can be trimmed. It and `log` go through `jetstream`.
- `faults` deals with a record that cannot be applied.
- `mirror` feeds this daemon's subscribers.

The settings and the output of `status` call a daemon that has a replica a "holder". The setting `cluster.replicas`
means something else: the number of NATS servers that store each log. docs/cluster.md is the guide for operators.
"""
