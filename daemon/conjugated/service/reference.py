"""The table of operations, as the reference page. Run this module to print docs/operations.md."""

import msgspec

from conjugated_client.protocol.messages import Change, Request

from .engine import Operation
from .operations import OPERATIONS

_HEADING = """# Operations

Made from the daemon's own table by `python -m conjugated.service.reference`. Required fields are in bold.
[The protocol](protocol.md) gives the fields that every request takes. A change is answered once it is on disk.

| op | right | change | fields | what it does |
|---|---|---|---|---|
"""


def reference_page() -> str:
    """The page in Markdown, with a row for each operation in alphabetical order."""
    rows = [_row(request_type, operation) for request_type, operation in OPERATIONS.items()]
    return _HEADING + "".join(sorted(rows))


def _row(request_type: type[Request], operation: Operation) -> str:
    # The fields that all requests and all changes share are described once, with the protocol.
    own_fields = [field for field in msgspec.structs.fields(request_type) if field.name not in Change.__struct_fields__]
    field_names = ", ".join(f"**{field.name}**" if field.required else field.name for field in own_fields)
    name = request_type.__struct_config__.tag
    right = operation.right.name.lower()
    is_change = "yes" if issubclass(request_type, Change) else ""
    return f"| `{name}` | {right} | {is_change} | {field_names} | {operation.handle.__doc__} |\n"


if __name__ == "__main__":
    print(reference_page(), end="")
