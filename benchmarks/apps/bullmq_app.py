"""BullMQ's tasks. It has no worker command, so `python bullmq_app.py CONCURRENCY` runs one."""

import asyncio
import sys

import uvloop
import work
from bullmq import FlowProducer, Queue, Worker
from work import case

loop = uvloop.new_event_loop()
asyncio.set_event_loop(loop)
CONNECTION = {"connection": case.url}
queue = Queue("default", CONNECTION)


def options(number):
    chosen = {"removeOnComplete": case.feature != "results"}
    if case.feature == "unique":
        chosen["deduplication"] = {"id": str(number)}
    elif case.feature == "debounce":
        chosen["delay"] = wait = int(work.DELAY * 1000)
        chosen["deduplication"] = {"id": str(number), "ttl": wait, "extend": True, "replace": True}
    elif case.feature == "idempotency":
        chosen["jobId"] = f"key-{number}"
    elif case.feature == "allow_failures":
        chosen["ignoreDependencyOnFailure"] = number % work.GROUP_SIZE < work.GROUP_SIZE - 1
    elif case.feature == "priority":
        chosen["priority"] = work.priority_of(number)
    elif case.feature == "delayed":
        chosen["delay"] = int(work.DELAY * 1000)
    return chosen


def entry(call):
    return {"name": "job", "queueName": "default", "data": call, "opts": options(call[0])}


def send_each(calls):
    async def send():
        for call in calls:
            await queue.add("job", call, options(call[0]))

    loop.run_until_complete(send())


def send_bulk(calls):
    for batch in work.batches(calls, 1000):
        loop.run_until_complete(queue.addBulk([entry(call) for call in batch]))


def send_group(calls):
    flows = FlowProducer(CONNECTION)
    for *members, last in work.batches(calls, work.GROUP_SIZE):
        loop.run_until_complete(flows.add({**entry(last), "children": list(map(entry, members))}))


send_allow_failures = send_group


async def process(job, token):
    work.run(job.data[0])
    return job.data[0]


async def serve(concurrency):
    settings = {**CONNECTION, "concurrency": concurrency, "autorun": False}
    if case.feature == "rate_limit":
        settings["limiter"] = {"max": work.UNREACHED_LIMIT, "duration": 1000}
    await Worker("default", process, settings).run()


if __name__ == "__main__":
    loop.run_until_complete(serve(int(sys.argv[1])))
