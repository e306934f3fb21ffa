import uvloop
import work
from taskiq_redis import RedisStreamBroker
from work import case

# Without consumer_id, a new consumer group would skip the jobs that already wait.
broker = RedisStreamBroker(case.url, consumer_id="0", xread_count=100, max_connection_pool_size=200)
loop = uvloop.new_event_loop()


@broker.task
async def job(number: int, text: str) -> None:
    work.run(number)


def send_each(calls):
    async def send():
        for number, text in calls:
            await job.kiq(number, text)

    loop.run_until_complete(send())
