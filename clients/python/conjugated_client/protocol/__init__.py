"""What the client and the daemon must agree on: messages, their encoding, errors, limits and keys.

This is the only part of the client that the daemon's engine imports.
"""
