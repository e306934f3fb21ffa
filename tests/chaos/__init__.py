"""A soak: real workers run a mixed load through random faults, and a ledger keeps the count.

    make chaos ARGS="--topology cluster --seed 7 --jobs 5000 --faults 20"

The seed fixes the load and the faults. It doesn't fix the timing, so two runs differ.

soak       one run, from start to report
site       Redis, the workers, and a relay in front of each client
stores     one Redis, a Sentinel group or a Cluster
faults     what can go wrong, and the seeded plan
tasks      the app's tasks
terms      its queues, limits and kinds of load
load       what the app's web process sends
flows      its random workflows
audit      what the ledger must show
leftovers  what Redis may still hold afterwards
sabotage   ways to break the protocol, to see that the audit notices
senders/   a second soak, of Django and Flask senders on PostgreSQL
"""
