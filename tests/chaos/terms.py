"""What the app and the audit agree on. Apart, since importing tasks.py registers its tasks."""

QUEUES = ("default", "other")
CONCURRENCY = 3
RATE, WINDOW = 20, 1
TICK = 1
