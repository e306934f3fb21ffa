"""SQLAlchemy support. It is imported only if the app has imported SQLAlchemy.

`listeners` keeps a `Transaction` for each open session and connection. A send asks its app
context's `Scope` which of them to follow, and is held there. The commit writes it to the outbox.
"""
