"""What the tests share. tests/conftest.py wraps much of it in fixtures.

waiting       wait_until: the one way to wait
ports         free loopback ports, and a URL at which no server can be
processes     a process with captured output, which is ended with all that it started
redis_server  a real redis-server that can be stopped and started again
postgres      a real PostgreSQL server
relay         a TCP relay that goes silent, resets, refuses or swallows a reply
project       a small app on disk, with its workers, for each front end
sources       loads the programs that tests give to a project
ledger        a file in which tasks record what they did
faults        tasks, load and checks for the tests that break something
job_control   tasks and checks for the tests of limits, results, workflows and the like
job_states    puts jobs into each state without a worker
outbox        reads and ages Django's outbox, and reads what was sent
"""
