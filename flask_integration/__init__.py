"""Flask support: `RedisTasks(app)`."""

from flask_integration.blueprint import dashboard
from flask_integration.extension import RedisTasks
from redis_tasks import task

__all__ = ["RedisTasks", "dashboard", "task"]
