from app import create_app
from shop.tasks import work

wsgi = create_app()


@wsgi.get("/plain/<int:key>")
def plain(key):
    return work.delay(key).id


@wsgi.get("/awaited/<int:key>")
async def awaited(key):
    return (await work.adelay(key)).id
