from flask_sqlalchemy import SQLAlchemy

db = SQLAlchemy()


class Subscriber(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    email = db.Column(db.String(254), unique=True, nullable=False)


class Report(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    domains = db.Column(db.JSON)  # subscribers by mail domain, once the job is done
