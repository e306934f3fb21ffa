from collections import Counter
from email.message import EmailMessage
from pathlib import Path

from flask import current_app

from flask_integration import task
from newsletter.models import Report, Subscriber, db


@task(queue="mail", retries=5)
def send_welcome(subscriber_id: int) -> None:
    message = EmailMessage()
    message["From"] = "newsletter@example.com"
    message["To"] = db.session.get_one(Subscriber, subscriber_id).email
    message["Subject"] = "Welcome to the newsletter"
    message.set_content("Thank you for subscribing.")
    # One file per subscriber, so a job that runs again after a crash adds no second mail.
    path = Path(current_app.config["DATA_DIR"], "mail", f"welcome-{subscriber_id}.eml")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(bytes(message))


@task(batch=500, batch_wait=1, retries=2)
def remove_bounced(emails: list[str]) -> None:
    """After a mailing, bounces come by the thousand. One query serves up to 500 of them."""
    db.session.execute(db.delete(Subscriber).where(Subscriber.email.in_(emails)))
    db.session.commit()


@task(timeout=60)
def build_report(report_id: int) -> None:
    emails = db.session.scalars(db.select(Subscriber.email))
    domains = Counter(email.rpartition("@")[2] for email in emails)
    db.session.get_one(Report, report_id).domains = domains
    db.session.commit()
