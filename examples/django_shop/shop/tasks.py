import time
from datetime import date, timedelta

from django.core.mail import send_mail
from django.db.models import F, Sum

from django_integration import task
from redis_tasks import Limit, current_job
from shop.models import Customer, Order, Report

REPORT_SECONDS = 3

mail_provider = Limit("mail provider", rate_limit="10/s")


@task(queue="mail", retries=5, limits=[mail_provider])
def send_welcome(customer_id: int) -> None:
    customer = Customer.objects.get(pk=customer_id)
    send_mail(
        "Welcome to the shop",
        "Thank you for your first order.",
        "shop@example.com",
        [customer.email],
    )


@task(queue="mail", retries=5, limits=[mail_provider])
def ask_for_review(order_id: int) -> None:
    """Write a day after the parcel has arrived. The job holds no thread while it waits."""
    job = current_job()
    job.sleep("unpacking", timedelta(days=1))
    order = Order.objects.get(pk=order_id)
    send_mail(
        f"How is your {order.product}?", "Tell us.", "shop@example.com", [order.customer.email]
    )


@task(timeout=60)
def build_report(report_id: int, since: date) -> None:
    report = Report.objects.filter(pk=report_id)
    report.update(runs=F("runs") + 1)
    time.sleep(REPORT_SECONDS)  # simulates a slow report, so you can stop the worker midway
    orders = Order.objects.filter(placed_on__gte=since)
    report.update(sales=dict(orders.values_list("product").annotate(Sum("cents"))))
