"""A worker whose on_wait hook notes each call in a file, and kills its own process in the first one."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import jingwei
from jingwei import Agent, Model, Worker


async def main(address, store, model_url, name, told):
    def tell(waiting):
        is_first = not Path(told).exists()
        with open(told, "a") as notes:
            print(waiting.key, file=notes)
        if is_first:
            os.kill(os.getpid(), signal.SIGKILL)

    model = Model(
        "scripted", base_url=model_url, native_tools=True, context_window=1024, max_output_tokens=128
    )
    agent = Agent(name, model=model, on_wait=tell, summarise=True)
    async with await jingwei.connect(address, store=store) as client, Worker(client, [agent]):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)  # It ends if the test's own process dies.


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
