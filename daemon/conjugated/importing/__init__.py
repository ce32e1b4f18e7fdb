"""`conjugated import`, which sends each row of a file to the daemon once. Start reading at `run`.

Reading:     `sources` gives `blocks` of rows from `content`, through `delimited`, `json_lines` or `parquet`.
Converting:  `rows` turns a block into batches, with `locale_parsing` and `column_types`.
Recognising: `recognising` decides which rows are new, from a file's `outline`, its `kinship` with earlier files, and
             the `progress` that the daemon keeps for a `scope` of streams. `legacy` knows version 0.1's imports.
Sending:     `rounds` and `sending` deliver the batches so that an import can resume, and `tally` reports on them.
             `last_line` deals with a line that may be half written.
Backups:     `transfer` keeps the progress in step with streams that are copied out or put back.
"""
