"""How soon a delta reaches 200 open streams, and what the server adds to a Turn.

python -m benchmarks.streams [STREAMS]

One process holds the server and the worker, as `jingwei serve` does, on an embedded Temporal. This one holds
the model and the readers. The model writes the time into each delta, so a delay covers the whole way:
the worker, the journal, the server and HTTP.
"""

import argparse
import asyncio
import json
import multiprocessing
import tempfile
import time
from contextlib import suppress
from statistics import median, quantiles
from uuid import uuid4

import aiohttp
from aiohttp import web
from starlette.responses import JSONResponse
from starlette.routing import Route

import jingwei
from jingwei.server import create_app
from jingwei.server.listening import bind, listening
from jingwei.workers.observe import configure_logging

TOKEN = uuid4().hex
STREAM_SECONDS, TURNS = 8, 60


def serve(model_url, token, streams, parent):
    async def run():
        configure_logging("warning")
        model = jingwei.Model(
            "clock", base_url=model_url, native_tools=True, stream=True, concurrency=streams
        )
        agent = jingwei.Agent("desk", model=model)
        with tempfile.TemporaryDirectory() as folder:
            async with jingwei.embedded(agent, folder=folder, store=f"sqlite:///{folder}/j.db") as client:

                async def without_the_server(request):
                    began = time.perf_counter()
                    turn = await client.start("desk", "0", session=uuid4().hex, request_id=uuid4().hex)
                    if request.path_params["how"] == "result":
                        await turn.result()
                    else:
                        async for _ in turn.watch():
                            pass
                    return JSONResponse(time.perf_counter() - began)

                app, listener = create_app(agent, client=client, token=token), bind("127.0.0.1", 0)
                app.routes.append(Route("/direct/{how}", without_the_server))
                async with listening(app, listener):
                    parent.send(f"http://127.0.0.1:{listener.getsockname()[1]}")
                    await asyncio.to_thread(parent.recv)

    asyncio.run(run())


class ClockModel:
    """The message is a number of deltas a second, which begin once `go` is set. Zero answers at once."""

    def __init__(self):
        self.go, self.waiting = asyncio.Event(), 0

    async def complete(self, request):
        rate = int((await request.json())["messages"][-1]["content"])
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):  # An overloaded worker gave up. Its readers will report that.
            await response.prepare(request)
            await self._stream(response, rate)
        return response

    async def _stream(self, response, rate):
        async def write(delta, **more):
            chunk = {"choices": [{"index": 0, "delta": delta, **more}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        if rate:
            self.waiting += 1
            place = self.waiting
            await self.go.wait()
            await asyncio.sleep(place / self.waiting / rate)  # so that the Turns do not write in step
            for _ in range(rate * STREAM_SECONDS):
                await write({"content": f"{time.time():.4f} "})
                await asyncio.sleep(1 / rate)
            await asyncio.sleep(1)  # so that no Turn closes while another is still measured
        await write({"content": "done"}, finish_reason="stop")
        await response.write(b"data: [DONE]\n\n")


async def run_agent(http, thread, message=None, opened=None):
    """One AG-UI run, or with no message one that follows the thread. Gives each delta's delay, or None."""
    messages = [{"id": "1", "role": "user", "content": message}] if message else []
    run = {"threadId": thread, "runId": uuid4().hex, "messages": messages}
    delays = []
    async with http.post("/agents/desk/ag-ui", json=run) as response:
        if opened:
            opened.release()
        async for line in response.content:
            if line.startswith(b"data: "):
                event = json.loads(line[6:])
                if event["type"] == "TEXT_MESSAGE_CONTENT":
                    delays += [time.time() - float(sent) for sent in event["delta"].split() if sent != "done"]
    return delays if event["type"] == "RUN_FINISHED" else None


async def measure_deltas(http, model, streams, turns, rate):
    model.go, model.waiting = asyncio.Event(), 0
    threads, opened, readers = [uuid4().hex for _ in range(turns)], asyncio.Semaphore(0), []
    for message, count in ((str(rate), turns), (None, streams - turns)):
        readers += [
            asyncio.create_task(run_agent(http, threads[n % turns], message, opened)) for n in range(count)
        ]
        for _ in range(count):
            await opened.acquire()
    while model.waiting < turns:
        await asyncio.sleep(0.05)
    await asyncio.sleep(2)
    model.go.set()
    read = await asyncio.gather(*readers)
    whole = [delays for delays in read if delays and len(delays) == rate * STREAM_SECONDS]
    if len(whole) < streams:
        raise SystemExit(f"Only {len(whole)} of {streams} streams on {turns} Turns came whole, at one try.")
    delays = [delay * 1000 for delays in whole for delay in delays]
    print(
        f"{streams} streams on {turns} Turns, {rate} deltas a second each: "
        f"median {median(delays):.0f} ms, 95th percentile {quantiles(delays, n=20)[-1]:.0f} ms"
    )


async def measure_turns(http):
    times = {"result": [], "watch": [], "AG-UI": []}
    for _ in range(TURNS):
        for how in ("result", "watch"):
            async with http.get(f"/direct/{how}") as response:
                times[how].append(await response.json())
            await asyncio.sleep(0.03)  # The run closes in Temporal after its last event.
        began = time.perf_counter()
        assert await run_agent(http, uuid4().hex, "0") is not None
        times["AG-UI"].append(time.perf_counter() - began)
        await asyncio.sleep(0.03)
    result, watch, served = (median(each) * 1000 for each in times.values())
    print(
        f"A Turn, median of {TURNS}: {served:.1f} ms over AG-UI. In the server's process, {result:.1f} ms to "
        f"its result and {watch:.1f} ms watched. The server adds {served - min(result, watch):.1f} ms."
    )


async def main(streams):
    model, model_app, listener = ClockModel(), web.Application(), bind("127.0.0.1", 0)
    model_app.router.add_post("/chat/completions", model.complete)
    runner = web.AppRunner(model_app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()

    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    model_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = processes.Process(target=serve, args=(model_url, TOKEN, streams, theirs))
    server.start()
    theirs.close()
    try:
        async with aiohttp.ClientSession(
            await asyncio.to_thread(ours.recv),
            headers={"authorization": f"Bearer {TOKEN}"},
            connector=aiohttp.TCPConnector(limit=0),
            raise_for_status=True,
        ) as http:
            await measure_turns(http)
            await measure_deltas(http, model, streams, turns=min(4, streams), rate=20)
            await measure_deltas(http, model, streams, turns=streams, rate=2)
    finally:
        ours.send("stop")
        await asyncio.to_thread(server.join)
        await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="?", type=int, default=200)
    asyncio.run(main(parser.parse_args().streams))
