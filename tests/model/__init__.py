"""A state machine that drives the real fetcher, broker and Lua scripts on a real Redis.

    MODEL_EXAMPLES=200 MODEL_SEED=7 MODEL_SHRINK=1 python -m pytest tests/model --timeout 0

machine   what may happen, in any order
world     the app, its workers and their supervisor
app       the tasks, and the calls and workflows that are sent
worker    a child process, whose real fetcher takes one turn at a time
wire      the network, which loses and delays commands, and the clock
stored    what Redis holds, and what must be true of it alone
book      what has been promised for each job, checked after every command
"""
