import itertools
import math
import random
import secrets
import time
from decimal import Decimal

from django.core.management import BaseCommand

from traffic import tasks

HEAD_START = 200  # orders sent at once, so that there is something to see from the first second


class Command(BaseCommand):
    help = "Send made-up jobs, at a rate that rises and falls, until stopped."

    def handle(self, **options):
        for days in (7, 30, 365):
            tasks.export.delay(days)
        for order_id in itertools.count(1):
            send_jobs_for(order_id)
            if order_id > HEAD_START:
                minutes = time.monotonic() / 60
                time.sleep(random.expovariate(4 + 2 * math.sin(minutes / 4) + math.sin(minutes)))


def send_jobs_for(order_id):
    amount = Decimal(random.randrange(500, 20_000)).scaleb(-2)
    tasks.charge.delay(order_id, amount, card_token=f"tok_{secrets.token_hex(8)}")
    if order_id % 2 == 0:
        host = "partner" if order_id % 90 == 0 else "warehouse"
        event = {"type": "order.placed", "order": order_id}
        headers = {"Authorization": f"Bearer {secrets.token_hex(16)}"}
        tasks.deliver.delay(f"https://{host}.example/hooks", event, headers)
    if order_id % 4 == 0:
        suffix = "heic" if order_id % 200 == 20 else "jpg"
        tasks.make_thumbnail.delay(f"uploads/{order_id}.{suffix}", (320, 240))
    if order_id % 10 == 0:
        tasks.ask_for_review.using(countdown=random.uniform(60, 1800)).delay(order_id)
