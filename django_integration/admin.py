"""Mounts the dashboard in Django's admin, behind its login, permissions and CSRF check."""

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.urls import URLPattern, path, reverse

from django_integration.models import Queue

_URL_NAME = "django_integration_queue_changelist"  # the admin's index links to this name


@admin.register(Queue)
class QueueAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Serves the dashboard in place of the usual model pages."""

    def get_urls(self) -> list[URLPattern]:
        # `cacheable` leaves the caching headers to the dashboard.
        view = self.admin_site.admin_view(self.dashboard, cacheable=True)
        return [path("", view, name=_URL_NAME), path("<path:page>/", view)]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Queue | None = None) -> bool:
        return False

    def dashboard(self, request: HttpRequest, page: str = "") -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        from redis_tasks.dashboard import Request, respond  # most processes never need it

        response = respond(
            Request(
                method=str(request.method),
                root=reverse(f"admin:{_URL_NAME}", current_app=self.admin_site.name),
                path=page,
                params=(request.POST if request.method == "POST" else request.GET).dict(),
                can_change=self.has_change_permission(request),
                csrf_field="csrfmiddlewaretoken",
                csrf_token=get_token(request),
                user=request.user.get_username(),
                admin_url=reverse("admin:index", current_app=self.admin_site.name),
            )
        )
        return HttpResponse(response.body, status=response.status, headers=response.headers)
