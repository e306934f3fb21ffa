from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="OutboxJob",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("job_id", models.CharField(max_length=255)),
                ("queue", models.CharField(max_length=255)),
                ("body", models.BinaryField()),
                ("route", models.BinaryField()),
                ("sent_at", models.BigIntegerField()),
            ],
            options={
                "db_table": "redis_tasks_outbox",
                "default_permissions": (),
                "indexes": [models.Index(fields=["job_id"], name="redis_tasks_outbox_job_id")],
            },
        ),
        migrations.CreateModel(
            name="Queue",
            fields=[],
            options={"proxy": True, "default_permissions": ("view", "change")},
            bases=("django_integration.outboxjob",),
        ),
    ]
