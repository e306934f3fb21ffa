"""Runs the Django shop with made-up traffic until Ctrl-C, to give the dashboard a lot to show."""

import contextlib
import secrets
import signal

from stage import HOST, MANAGE, Stage, check

SERVED = "default,mail,media,payments,webhooks"  # not "exports", to show a queue with no worker


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Stage("traffic.settings") as shop:
        shop.start_redis()
        shop.start_shop("--queues", SERVED, "--threads", "16", "--log-level", "critical")
        shop.env["DJANGO_SUPERUSER_PASSWORD"] = password = secrets.token_hex(4)
        shop.manage("user", "createsuperuser", "--noinput", "--username=admin", "--email=")
        traffic = shop.start("traffic", *MANAGE, "traffic")
        print(f"""3. Sending jobs. Some are meant to fail, and no worker serves the queue "exports".

     http://{HOST}:{shop.web_port}/admin/django_integration/queue/
     user: admin   password: {password}

Ctrl-C stops it all, and leaves nothing behind.""")
        check(traffic.wait() == 0, "the traffic to go on")


if __name__ == "__main__":
    main()
