"""The process: its sockets, its threads and the loop that joins them."""
