"""A soak of the outbox: senders write to PostgreSQL while they are killed and Redis is stopped.

    make chaos ARGS="--senders flask --seed 7 --faults 20"

Every committed row must have its job, and no other row may have one. No worker is killed, no lease
runs out, and Redis keeps all that it acknowledged. So the guarantees excuse no repeat.

soak         one run, from start to report
site         PostgreSQL, Redis, the senders and the workers
faults       what can go wrong, and the seeded plan
load         what a sender's threads do
django_shop  the app's table and transactions, in Django
flask_shop   the same in Flask
audit        what the table and the ledger must show
sabotage     ways to break the outbox, to see that the audit notices
"""
