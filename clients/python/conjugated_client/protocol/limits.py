"""The protocol's fixed limits."""

HEADER_BYTES = 4 << 20
MESSAGE_BYTES = 64 << 20
REPLY_BYTES = 256 << 20
NAME_BYTES = 1024
DIMENSIONS = 256
UNACKNOWLEDGED_NUMBERS = 1024
BATCH_VALUES = 1 << 22

LARGEST_VALUE = 1e100
LARGEST_WEIGHT = 1e50
SECONDS_AHEAD = 60.0

NAME_RULE = f"1 to {NAME_BYTES} bytes of UTF-8 text without NUL"


def is_name(text: object) -> bool:
    """Whether `text` can name a stream or be a label."""
    try:
        return isinstance(text, str) and 0 < len(text.encode()) <= NAME_BYTES and "\0" not in text
    except UnicodeEncodeError:
        return False
