"""The process: its sockets, its threads and the loop that joins them.

One thread runs the loop in `daemon`, and it alone changes the state. In each turn it gives every source a bounded
share of its time:

- `intake` reads the command and push sockets. It answers quick reads at once, and queues the rest in the `backlog`.
- `statsd` reads StatsD datagrams.
- `mailbox` brings what other threads hand over: requests from `http`, results of workers, and finished writes.
- the `backend` stores what has changed, in a data folder (`standalone`) or in a cluster.
- `publisher` sends updates and alerts to subscribers.

`sockets` binds the sockets and sends replies, and `access` says what each key may do. What a request means is the
business of the package `service`.
"""
