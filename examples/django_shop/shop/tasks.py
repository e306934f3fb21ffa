import time
from datetime import date

from django.core.mail import send_mail
from django.db.models import F, Sum

from django_integration import task
from shop.models import Customer, Order, Report

REPORT_SECONDS = 3


@task(queue="mail", retries=5)
def send_welcome(customer_id: int) -> None:
    customer = Customer.objects.get(pk=customer_id)
    send_mail(
        "Welcome to the shop",
        "Thank you for your first order.",
        "shop@example.com",
        [customer.email],
    )


@task(timeout=60)
def build_report(report_id: int, since: date) -> None:
    report = Report.objects.filter(pk=report_id)
    report.update(runs=F("runs") + 1)
    time.sleep(REPORT_SECONDS)  # simulates a slow report, so you can stop the worker midway
    orders = Order.objects.filter(placed_on__gte=since)
    report.update(sales=dict(orders.values_list("product").annotate(Sum("cents"))))
