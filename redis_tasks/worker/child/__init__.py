"""A process that claims jobs and runs them.

loop           starts the threads below, and handles signals and the supervisor's messages
fetcher        makes every exchange with Redis: it acknowledges finished jobs and claims more
subscription   one queue, as the fetcher sees it
watcher        blocks for a subscription until its queue has a job, or until Redis is back
capacity       decides how many jobs to claim, and queue_order decides from which queue
thread_pool    runs plain jobs, and async_pool runs `async def` ones
watchdog       interrupts the jobs that are overdue or cancelled
"""
