"""The outbox: a job is a row in the app's database until Redis has it.

A job sent in a transaction is written in that transaction, and its sender forwards it just after
the commit. A job that Redis can't take is written in a transaction of its own. A worker relays the
rows that are left. Every row is sent with `once`, so it is safe for several processes to send it.
"""
