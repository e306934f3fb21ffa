import os
import signal

from app import session
from shop.tasks import work
from sqlalchemy import event, text


def commit_and_die(key):
    @event.listens_for(session.get_bind(), "before_cursor_execute")
    def die_before_forwarding(connection, cursor, statement, *_):
        if statement.startswith("SELECT id, job_id"):
            os.kill(os.getpid(), signal.SIGKILL)

    session.execute(text("INSERT INTO orders (name) VALUES ('new')"))
    work.delay(key)
    session.commit()
