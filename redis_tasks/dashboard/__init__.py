"""The dashboard, for any framework: a mount checks who is asking, then calls `respond`."""

from redis_tasks.dashboard.routes import respond
from redis_tasks.dashboard.web import Request, Response

__all__ = ["Request", "Response", "respond"]
