"""The cluster's part of the reply to `status`.

It is made from heartbeats and this daemon's own replicas. It reads no log, so it still works without a quorum of NATS
servers, which is when an operator needs it most.
"""

from typing import Any

from .node import Node
from .records import Heartbeat, ReplicaStatus


def cluster_status(node: Node) -> dict[str, Any]:
    """The entries that replace, or add to, those in a single daemon's status."""
    alive = node.members.alive()
    partitions = [_partition_status(node, alive, partition) for partition in node.partitions]
    trouble = _trouble(node, partitions)
    alerts = node.alerts_replica.state.engine.state.alerts
    return {
        "healthy": trouble is None,
        "storage_failure": trouble,
        "streams": sum(partition["streams"] for partition in partitions),
        # A producer registers with every partition, so a sum would count it many times.
        "producers": max(len(replica.state.engine.state.producers) for replica in node.replicas.values()),
        "stream_bytes": node.stream_bytes,
        "alerts_firing": len(alerts.firing),
        "alert_events": alerts.last_number,
        "cluster": {"node": node.members.own_name, "members": list(alive), "partitions": partitions},
    }


def _partition_status(node: Node, alive: dict[str, Heartbeat], partition: int) -> dict[str, Any]:
    """A partition as its most advanced replica has it, and how many records each replica lags behind that one."""
    replicas = {name: alive[name].replicas[partition] for name in node.members.replicas(partition)}
    newest = max(replicas.values(), key=lambda replica: replica.position, default=ReplicaStatus(0, 0))
    lag = {name: newest.position - replica.position for name, replica in replicas.items()}
    return {"partition": partition, "streams": newest.streams, "position": newest.position, "lag": lag}


def _trouble(node: Node, partitions: list[dict[str, Any]]) -> str | None:
    """Why the cluster is unhealthy as seen from this daemon, or None if it is healthy."""
    if not node.members.is_connected:
        return "there is no connection to NATS"
    if node.trouble:
        return node.trouble
    without_replicas = [partition["partition"] for partition in partitions if not partition["lag"]]
    if without_replicas:
        return f"no daemon holds partitions {without_replicas}"
    return None
