"""What every group of operations stands on."""

from collections.abc import Callable
from typing import Any

from ..calls import giving
from ..jobs import Result
from ..protocol.messages import Request

# The readers that several groups use. Each is made once, because making one takes longer than using it.
read_mapping: Callable[[Any], dict[str, Any]] = giving(dict[str, Any])
read_number: Callable[[Any], float | None] = giving(float | None)


class Requester:
    """Something that can carry out a request."""

    def perform(self, request: Request, read: Callable[[Any], Result]) -> Result:
        raise NotImplementedError
