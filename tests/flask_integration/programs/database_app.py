import config
from flask import Flask
from flask_migrate import Migrate
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import create_engine
from sqlalchemy.orm import scoped_session, sessionmaker

from flask_integration import RedisTasks

if config.KIND == "plain":
    session = scoped_session(sessionmaker(create_engine(config.SQLALCHEMY_DATABASE_URI)))
else:
    db = SQLAlchemy()
    session = db.session
    db.Table("products", db.Column("id", db.Integer, primary_key=True))


def create_app():
    app = Flask(__name__)
    app.config.from_object("config")
    RedisTasks(app)
    if config.KIND != "plain":
        db.init_app(app)
        Migrate(app, db)
    import shop.tasks

    return app
