from flask_sqlalchemy import SQLAlchemy
from shop.tasks import work

from redis_tasks import task

db = SQLAlchemy()


class Note(db.Model):
    id = db.Column(db.Integer, primary_key=True)


@task
def write(id: int):
    work.delay(f"counted {Note.query.count()}")
    db.session.add(Note(id=id))
    work.delay(f"wrote {id}")
    db.session.commit()
