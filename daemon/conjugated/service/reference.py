"""The table of operations, as the reference page. Run this module to print docs/operations.md."""

import msgspec

from conjugated_client.protocol.messages import Change

from .operations import OPERATIONS

_HEADING = """# Operations

Made from the daemon's own table by `python -m conjugated.service.reference`. Required fields are in bold.
[The protocol](protocol.md) gives the fields that every request takes. A change is answered once it is on disk.

| op | right | change | fields | what it does |
|---|---|---|---|---|
"""


def reference_page() -> str:
    rows = []
    for shape, operation in OPERATIONS.items():
        fields = [field for field in msgspec.structs.fields(shape) if field.name not in Change.__struct_fields__]
        names = ", ".join(f"**{field.name}**" if field.required else field.name for field in fields)
        tag, change = shape.__struct_config__.tag, "yes" * issubclass(shape, Change)
        rows.append(f"| `{tag}` | {operation.right.name.lower()} | {change} | {names} | {operation.handle.__doc__} |\n")
    return _HEADING + "".join(sorted(rows))


if __name__ == "__main__":
    print(reference_page(), end="")
