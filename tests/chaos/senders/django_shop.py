"""The app's table and transactions, in Django."""

import contextlib

from django.db import close_old_connections, models, transaction


class Order(models.Model):
    key = models.TextField(primary_key=True)

    class Meta:
        app_label = "shop"
        db_table = "orders"
        managed = False


def has_order(key):
    return Order.objects.filter(key=key).exists()


class Shop:
    @contextlib.contextmanager
    def request(self):
        try:
            yield
        finally:
            close_old_connections()

    @contextlib.contextmanager
    def transaction(self, rng):
        with transaction.atomic():
            yield _Atomic()


class _Atomic:
    name = "atomic()"
    savepoint = staticmethod(transaction.atomic)
    on_commit = staticmethod(transaction.on_commit)

    def add_order(self, key):
        Order.objects.create(key=key)
