"""`python slow_http.py HOST PORT` answers each request after 20 ms, and uses little CPU."""

import asyncio
import sys

WAIT = 0.02
ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.readuntil(b"\r\n\r\n")
    await asyncio.sleep(WAIT)
    writer.write(ANSWER)
    writer.close()


async def serve(host: str, port: str) -> None:
    server = await asyncio.start_server(answer, host, int(port))
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
