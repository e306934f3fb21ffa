"""Reads and checks what users configure: settings, task options and the Redis URL."""
