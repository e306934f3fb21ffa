"""The worker's parent process. It manages the children and their leases, and runs no task."""
