from celery import signals

from tests.support import ledger

NAMES = [
    *("before_task_publish", "after_task_publish", "task_received", "task_prerun"),
    *("task_success", "task_postrun", "celeryd_init", "worker_init", "after_setup_logger"),
    *("celeryd_after_setup", "worker_process_init", "worker_ready", "worker_shutting_down"),
    *("worker_process_shutdown", "worker_shutdown"),
]

for name in NAMES:
    getattr(signals, name).connect(
        lambda name=name, **_: ledger.record("signal", name), weak=False, dispatch_uid=name
    )


@signals.before_task_publish.connect
def add_header(headers, **_):
    headers["shop"] = "outlet"


@signals.task_received.connect
def read_header(request, **_):
    ledger.record("received", request.request_dict["shop"], args=request.args)
