"""The same operations as JSON, with the dashboard and the metrics.

The HTTP server has a thread of its own and never touches the state. It turns a JSON body into the msgpack request
that the command socket takes, hands that to the daemon's thread, and turns the reply back into JSON.

- `listener` starts uvicorn, and `connections` keeps its callers within their share of descriptors and memory.
- `application` holds the routes, and `guard` says who may use them.
- `asking` hands a request to the daemon's thread, and waits for the reply.
- `transcoding`, `metrics` and `openapi` write large replies, /metrics and /openapi.json.
"""
