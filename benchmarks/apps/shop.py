"""The job of the shop's mix."""

from contextlib import closing
from http.client import HTTPConnection

from django.contrib.auth.models import User
from django.template.loader import render_to_string
from django.utils import timezone
from work import case

LINES = [{"name": f"item {number}", "count": number, "price": 9.5} for number in range(1, 4)]


def confirm_order(customer_id):
    customer = User.objects.get(pk=customer_id)
    render_to_string("receipt.html", {"customer": customer, "lines": LINES})
    with closing(HTTPConnection(*case.http, timeout=30)) as connection:
        connection.request("GET", f"/payments/{customer_id}")
        connection.getresponse().read()
    customer.last_login = timezone.now()
    customer.save(update_fields=["last_login"])
