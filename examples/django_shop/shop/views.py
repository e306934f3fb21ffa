"""A small JSON API. It uses no cookies, so it needs no CSRF token."""

from datetime import timedelta

from django import forms
from django.db import transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_GET, require_POST

from shop.models import Customer, Order, Report
from shop.tasks import ask_for_review, build_report, send_welcome


class OrderForm(forms.ModelForm):
    email = forms.EmailField()

    class Meta:
        model = Order
        fields = ["product", "cents"]


@csrf_exempt
@require_POST
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse({"errors": form.errors}, status=400)
    with transaction.atomic():
        customer, is_new = Customer.objects.get_or_create(email=form.cleaned_data["email"])
        if is_new:
            send_welcome.delay(customer.pk)  # runs if, and only if, this transaction commits
        form.instance.customer = customer
        order = form.save()
    return JsonResponse({"order": order.pk}, status=201)


@csrf_exempt
@require_POST
def delivered(request, order_id):
    """The carrier's webhook, which may come twice. A real one would check its signature."""
    order = get_object_or_404(Order, pk=order_id)
    job = ask_for_review.using(idempotency_key=order.pk).delay(order.pk)
    return JsonResponse({"job": job.id}, status=202)


@csrf_exempt
@require_POST
def request_report(request):
    report = Report.objects.create()
    job = build_report.delay(report.pk, since=timezone.localdate() - timedelta(days=30))
    return JsonResponse({"job": job.id, "url": reverse("report", args=[report.pk])}, status=202)


@require_GET
def show_report(request, report_id):
    report = get_object_or_404(Report, pk=report_id)
    return JsonResponse({"runs": report.runs, "sales": report.sales})
