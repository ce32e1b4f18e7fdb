"""The state: named streams, their settings, and their statistics in column tables.

There is no Python object for a stream. Its name has a number, and that number indexes arrays that give its spec and
its slot in a table. The slot leads to rows of statistics, so a whole batch is handled by a few array operations:

    name -> stream -> spec -> table
                   -> slot -> series (one for each label) -> row (one for each window pane)

The modules, in a good order for reading:

- The store: `catalog` finds streams, `accounts` counts their memory, and `store` changes them. Its parts are `table`,
  `specs`, `retention`, `dirty` and `overrides`.
- Taking in data: `batch` reads a request, and `ingest` applies it. It calls `auto_creation` and `rules` for new
  streams, `placing` for rows, and `windows` to move windows on.
- Other changes: `corrections` takes observations back, `merging` and `installing` move data between streams, and
  `clock` deals with a clock that was set back.
- Copies: `stream_batches` holds them in memory, `packed` as bytes, and `summaries` as named numbers.
- Durability: `records` defines what is stored, `journaling` writes and replays it, and `rings` reads an older layout.
- Data structures: `texts`, `names`, `children`, `patterns` and `columns`.

Two idioms occur throughout. *Codes* are positions in another list, so "item i is for `owners[codes[i]]`" says that
each stream is listed once, however many items it has. And whatever is numbered starts at 1, so that 0 can mean none.
"""
