"""The client's methods that each make one request, grouped by topic.

They are written as ordinary methods of the blocking client, so that `help`, editors and mocks see them as they are.
Each builds its request and ends in `return self.perform(request, reader)`, with all work on the result left to the
reader. That rule lets `AsyncClient` run the very same functions, with a `perform` that is awaited.

To add an operation, write its method in one of these modules, and add its line to `AsyncClient`.
"""

from .changes import Changes
from .decisions import Decisions
from .estimates import Estimation
from .inference import Inference
from .monitoring import Monitoring


class Operations(Changes, Estimation, Inference, Decisions, Monitoring):
    """All the methods that make one request."""
