from django.contrib import admin
from django.urls import path
from shop import views

urlpatterns = [
    path("orders/", views.place_order),
    path("orders/<int:order_id>/delivered/", views.delivered),
    path("reports/", views.request_report),
    path("reports/<int:report_id>/", views.show_report, name="report"),
    path("admin/", admin.site.urls),
]
