"""Runs one attempt at a job and decides what follows. Workers, tests and `EAGER` all use it."""
