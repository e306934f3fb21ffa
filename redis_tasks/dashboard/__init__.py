"""The dashboard. A framework's view authorises the request, and then calls `respond`."""

from redis_tasks.dashboard.routes import respond
from redis_tasks.dashboard.web import Request, Response

__all__ = ["Request", "Response", "respond"]
