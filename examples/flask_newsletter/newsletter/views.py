import re
import secrets

from flask import Blueprint, current_app, request, url_for
from sqlalchemy.exc import IntegrityError

from newsletter.models import Report, Subscriber, db
from newsletter.tasks import build_report, remove_bounced, send_welcome

api = Blueprint("api", __name__)


def is_operator():
    """Guards the dashboard. An app with accounts would check its logged-in user here."""
    expected = str(current_app.config.get("DASHBOARD_PASSWORD", ""))
    given = request.authorization and request.authorization.password
    if expected and given and secrets.compare_digest(given.encode(), expected.encode()):
        return True
    return "Give $FLASK_DASHBOARD_PASSWORD.", 401, {"WWW-Authenticate": 'Basic realm="Jobs"'}


@api.post("/subscribers/")
def subscribe():
    email = request.form.get("email", "")
    if not re.fullmatch(r"[\w.+-]+@[\w.-]+", email):
        return {"error": "email must be an address"}, 400
    subscriber = Subscriber(email=email)
    db.session.add(subscriber)
    try:
        db.session.flush()
    except IntegrityError:
        return {"error": "already subscribed"}, 409
    send_welcome.delay(subscriber.id)  # waits for the commit, and is dropped on a rollback
    db.session.commit()
    return {"subscriber": subscriber.id}, 201


@api.post("/bounces/")
def bounced():
    """The mail provider's webhook. A real one would check its signature."""
    return {"job": remove_bounced.delay(request.form["email"]).id}, 202


@api.post("/reports/")
def request_report():
    report = Report()
    db.session.add(report)
    db.session.commit()
    job = build_report.delay(report.id)
    return {"job": job.id, "url": url_for(".show_report", report_id=report.id)}, 202


@api.get("/reports/<int:report_id>/")
def show_report(report_id):
    return {"domains": db.get_or_404(Report, report_id).domains}
