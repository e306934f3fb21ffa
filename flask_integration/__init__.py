"""Flask support: `RedisTasks(app)`."""

from flask_integration.extension import RedisTasks
from redis_tasks import task

__all__ = ["RedisTasks", "task"]
