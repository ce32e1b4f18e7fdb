"""From a request's bytes to its reply's, without any I/O.

One daemon, a partition of a cluster and the simulation in the tests all run this code. The caller brings the bytes,
the time, and a function that takes the reply. A request goes through these modules:

    codec ─▶ base ─┬─ a read ───▶ reading ─▶ its handler ─▶ the reply, at once or from a worker (lanes)
                   └─ a change ─▶ local ─▶ changes ─▶ its handler ─▶ the reply, held until the commit is stored

- `codec` decodes requests and encodes replies, and `base` checks the sender's right and turns errors into replies.
- `changes` applies a change exactly once, and `local` makes it whole or not at all, and durable.
- `operations` holds the handlers. `engine` holds what they work on, and the table that lists them.
- `housekeeping` is what happens without a request, and `reference` prints the table as a page of the docs.
"""
