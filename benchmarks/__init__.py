"""Runs this library and its peers in turn on a real Redis. docs/performance.md has the method."""
