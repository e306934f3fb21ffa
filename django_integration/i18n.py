"""Carries Django's active language and time zone.

A sender that has activated none carries none, and the job gets the defaults of the settings.
"""

from django.utils import timezone, translation
from django.utils.translation import trans_real

from redis_tasks.app.propagation import Propagator, dump_zone, load_zone


class Language(Propagator):
    name = "language"

    def capture(self) -> str | None:
        is_active = hasattr(vars(trans_real)["_active"], "value")
        return translation.get_language() if is_active else None

    def restore(self, value: str) -> None:
        translation.activate(value)


class TimeZone(Propagator):
    name = "timezone"

    def capture(self) -> str | float | None:
        zone = getattr(vars(timezone)["_active"], "value", None)
        return dump_zone(zone) if zone else None

    def restore(self, value: str | float) -> None:
        timezone.activate(load_zone(value))
