"""Durability: the records of every change, in SQLite.

The whole state lives in memory, and the disk holds what is needed to rebuild it: a snapshot, and a journal of the
commits since. Both are lists of the same records, so starting is one replay.

A commit holds the rows that requests changed together with the answers that those requests got. After a crash either
both are there or neither is, so a request that is sent again is applied exactly once.

- `state` holds everything that is stored, takes commits from it, and rebuilds it from them.
- `journal` writes commits to the data file, and checks them when it reads them back.
- `producers`, `imports` and `alerts` are the parts of the state beside the streams, each with its own records.
- `suspects` notices a request that keeps killing the daemon.
- `portable` is the form of backup that other programs can read.
"""
