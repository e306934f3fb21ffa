"""The worker: one supervisor process, and the child processes that run jobs.

main          the entry point, in a supervisor and again in each child
supervisor/   handles signals, starts and stops children, renews their leases, recovers their jobs
child/        claims jobs, runs them on threads or an event loop, and interrupts overdue ones
common/       what both use, including the slot table and the channel that connect them
reloader      restarts the worker under `--reload`
"""
