"""The operations, and the sockets that serve them."""
