from django.db import models


class OutboxJob(models.Model):
    """A job that is kept until Redis has it. redis_tasks/outbox/table.py has the SQL."""

    id = models.BigAutoField(primary_key=True)  # the order of sending
    job_id = models.CharField(max_length=255)
    queue = models.CharField(max_length=255)
    body = models.BinaryField()
    route = models.BinaryField()
    sent_at = models.BigIntegerField()  # microseconds since 1970

    class Meta:
        db_table = "redis_tasks_outbox"
        default_permissions = ()
        indexes = [models.Index(fields=["job_id"], name="redis_tasks_outbox_job_id")]

    def __str__(self) -> str:
        return self.job_id


class Queue(OutboxJob):
    """Gives the dashboard its entry in the admin, and its two permissions.

    It is a proxy so that it needs no table. An unmanaged model would make `dumpdata` fail.
    """

    class Meta:
        proxy = True
        default_permissions = ("view", "change")
