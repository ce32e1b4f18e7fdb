"""The OpenAPI description, from the table of operations.

msgspec makes a JSON schema of each request type, and a handler's docstring is its operation's summary.
"""

from typing import Any

import msgspec

from conjugated_client.protocol import messages
from conjugated_client.protocol.encoding import Failure

from ...service.operations import OPERATIONS
from ...service.operations.daemon import VERSION

# The request type of each operation that HTTP offers, by name. Backups travel as bytes, which JSON cannot carry.
EXPOSED = {
    str(shape.__struct_config__.tag): shape for shape in OPERATIONS if shape not in (messages.Backup, messages.Load)
}


# The form of every reply. It has no docstring, since msgspec would publish that in the schema.
class Reply(msgspec.Struct):
    ok: bool
    result: Any = None
    undefined: str | None = None
    error: Failure | None = None


def _json(name: str) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}


def description() -> dict[str, Any]:
    """The document that /openapi.json serves."""
    _, schemas = msgspec.json.schema_components([Reply, *EXPOSED.values()], ref_template="#/components/schemas/{name}")
    # Over HTTP the path names the operation, and there are no frames of arrays.
    del schemas["Array"]
    for request_type in EXPOSED.values():
        schema = schemas[request_type.__name__]
        schema["required"].remove("op")
        del schema["properties"]["op"]
        del schema["properties"]["arrays"]
    return {
        "openapi": "3.1.0",
        "info": {"title": "conjugated", "version": VERSION},
        "paths": {f"/v1/{name}": {"post": _post(name, request_type)} for name, request_type in EXPOSED.items()},
        "security": [{}, {"token": []}],  # The empty entry says that a daemon may need no token.
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _post(name: str, request_type: type[messages.Request]) -> dict[str, Any]:
    """The description of one operation."""
    operation = OPERATIONS[request_type]
    return {
        "operationId": name,
        "summary": operation.handle.__doc__,
        "description": f"Needs the {operation.right.name.lower()} right.",
        "requestBody": {"content": _json(request_type.__name__)},
        "responses": {
            "200": {"description": "It was carried out.", "content": _json("Reply")},
            "default": {"description": "It was not; the error says why.", "content": _json("Reply")},
        },
    }
