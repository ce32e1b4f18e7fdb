"""The OpenAPI description, from the table of operations."""

from typing import Any

import msgspec

from conjugated_client.protocol import messages
from conjugated_client.protocol.encoding import Failure

from ...service.operations import OPERATIONS
from ...service.operations.daemon import VERSION

# Backups travel as bytes, which JSON has not.
EXPOSED = {
    str(shape.__struct_config__.tag): shape for shape in OPERATIONS if shape not in (messages.Backup, messages.Load)
}


class Reply(msgspec.Struct):
    ok: bool
    result: Any = None
    undefined: str | None = None
    error: Failure | None = None


def _json(name: str) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}


def description() -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components([Reply, *EXPOSED.values()], ref_template="#/components/schemas/{name}")
    del schemas["Array"]
    paths = {}
    for name, shape in EXPOSED.items():
        schema, operation = schemas[shape.__name__], OPERATIONS[shape]
        schema["required"].remove("op")
        del schema["properties"]["op"], schema["properties"]["arrays"]
        replies = {"200": "It was carried out.", "default": "It was not; the error says why."}
        post = {
            "operationId": name,
            "summary": operation.handle.__doc__,
            "description": f"Needs the {operation.right.name.lower()} right.",
            "requestBody": {"content": _json(shape.__name__)},
            "responses": {status: {"description": text, "content": _json("Reply")} for status, text in replies.items()},
        }
        paths[f"/v1/{name}"] = {"post": post}
    return {
        "openapi": "3.1.0",
        "info": {"title": "conjugated", "version": VERSION},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
