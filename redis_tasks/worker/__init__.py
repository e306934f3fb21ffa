"""The worker.

supervisor   signals, deadlines and the children's lives. Runs no task code.
  keeper     a thread per queue: renews leases, and recovers the jobs of dead processes
  duties     a thread each: schedules, finding queues, the framework's chores
  monitor    under --http: /health and /metrics, from the children's reports
  child x P  feeder (exchanges) · a waiter per queue · T threads · one event loop · watchdog

A child and its supervisor share a `board` in memory and a `channel` for messages.
"""
