"""The protocol's fixed limits. Those that a daemon's settings can change are in docs/settings.md."""

HEADER_BYTES = 4 << 20  # A request's first frame.
MESSAGE_BYTES = 64 << 20  # A request with its arrays.
REPLY_BYTES = 256 << 20
NAME_BYTES = 1024  # A stream's name, or a label.
DIMENSIONS = 256  # The length of a vector, or of a row of features.
UNACKNOWLEDGED_NUMBERS = 1024  # How far a producer's sequence numbers may run ahead of its floor.
BATCH_VALUES = 1 << 22

# With these, a weighted sum of squares stays far from overflowing.
LARGEST_VALUE = 1e100
LARGEST_WEIGHT = 1e50

SECONDS_AHEAD = 60.0  # How far an observation's time may lie in the daemon's future.

NAME_RULE = f"1 to {NAME_BYTES} bytes of UTF-8 text without NUL"


def is_name(text: object) -> bool:
    """Whether `text` can name a stream or be a label."""
    try:
        return isinstance(text, str) and 0 < len(text.encode()) <= NAME_BYTES and "\0" not in text
    except UnicodeEncodeError:
        return False
