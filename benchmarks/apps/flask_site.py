"""A Flask app. In a case that needs PostgreSQL, it maps Django's table of users."""

from flask import Flask
from work import case

app = Flask(__name__)

if case.database:
    from flask_sqlalchemy import SQLAlchemy

    app.config["SQLALCHEMY_DATABASE_URI"] = (
        "postgresql+psycopg://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format(**case.database)
    )
    app.config["SQLALCHEMY_ENGINE_OPTIONS"] = {"pool_size": 8}  # each thread keeps a connection
    db = SQLAlchemy(app)

    class User(db.Model):
        __tablename__ = "auth_user"
        id = db.Column(db.Integer, primary_key=True)
        username = db.Column(db.String)
        email = db.Column(db.String)
        is_active = db.Column(db.Boolean)
        date_joined = db.Column(db.DateTime(timezone=True))


if case.app == "ours_app":
    from flask_integration import RedisTasks

    app.config["REDIS_TASKS"] = {"URL": case.url, "IMPORTS": [case.app]}
    RedisTasks(app)
