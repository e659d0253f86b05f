"""usage: event_loop.py request PORT | join. Two ways for an asyncio program to wait for ever."""

import asyncio
import sys


async def request(port):
    async def greet(reader, writer):
        writer.write(await reader.readline())
        await reader.read()

    async def connect_to_cache():
        reader, writer = await asyncio.open_connection(*cache.sockets[0].getsockname())
        writer.write(b"PING\n")
        await reader.readline()
        return writer

    cache = await asyncio.start_server(greet, "127.0.0.1")
    idle = [await connect_to_cache()]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    idle.append(await connect_to_cache())
    writer.write(b"GET /orders\n")
    await reader.readline()


async def join():
    async def consume():
        raise ValueError(await queue.get())

    async def refresh():
        while True:
            await asyncio.sleep(1)

    queue = asyncio.Queue()
    queue.put_nowait("item")
    tasks = [asyncio.create_task(consume()), asyncio.create_task(refresh())]
    await queue.join()
    for task in tasks:
        task.cancel()


asyncio.run(request(int(sys.argv[2])) if sys.argv[1] == "request" else join())
