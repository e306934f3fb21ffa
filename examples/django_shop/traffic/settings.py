from config.settings import *  # noqa: F403
from config.settings import INSTALLED_APPS, REDIS_TASKS

INSTALLED_APPS += ["traffic"]
REDIS_TASKS["SCHEDULE"] = {
    "nightly-export": {"task": "ledger.export", "cron": "0 3 * * *", "args": {"days": 1}},
}
