import contextlib
import contextvars

from tests.support import ledger

tenant = contextvars.ContextVar("tenant", default=None)


class Tenant:
    def before_send(self, task, queue, meta):
        meta["tenant"] = tenant.get()
        meta["route"] = f"{task} {queue}"

    @contextlib.contextmanager
    def around_run(self, job):
        tenant.set(job.meta["tenant"])
        with ledger.run("outer"):
            yield


class Inner:
    def around_run(self, job):
        return ledger.run("inner")


class Lifetime:
    def on_start(self):
        ledger.record("on_start")

    def on_stop(self):
        ledger.record("on_stop")


class Refusing:
    def before_send(self, task, queue, meta):
        if meta.get("refuse") == "send":
            raise PermissionError("not sent")

    def around_run(self, job):
        if job.meta.get("refuse") == "run":
            raise PermissionError("not run")
        return contextlib.nullcontext()
