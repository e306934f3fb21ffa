"""The data that the library stores in Redis and passes to its scripts. Nothing here does I/O."""
