"""Connections to Redis: finding the right server, retrying, and waiting for replicas."""
