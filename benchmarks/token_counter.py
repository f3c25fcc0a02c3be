"""The default counter's error against a real tokenizer.

    python benchmarks/token_counter.py http://127.0.0.1:8080

The URL is a llama-server, whose own count is the truth. The texts ship with Python, or are generated here.
"""

import asyncio
import base64
import inspect
import json
import random
import sys
from pydoc_data.topics import topics

from jingwei.core.generation import Message, Request
from jingwei.core.tokens import Estimator
from jingwei.models.gateway import Gateway
from jingwei.models.model import Model
from jingwei.models.wire import Encoder

SAMPLES, SIZE = 12, 1500

CHINESE = (
    "顾客上周在网上订了一台咖啡机，收到以后发现外壳有裂痕，希望尽快退货。客服先核对订单号和付款记录，"
    "再请对方上传照片。仓库确认之后，退款会在三个工作日内原路返回。如果超过期限还没有到账，请联系银行查询。"
    "明天华北地区多云转小雨，最低气温降到零下，山区道路可能结冰，出行的人需要注意安全。"
    "这个程序把每一步的结果写进日志，即使机器突然断电，重新启动以后也能从中断的地方继续执行。"
    "传说炎帝的小女儿在东海溺水，化作一只小鸟，每天衔来西山的树枝和石子，发誓要把大海填平。"
    "会议决定把预算的三分之一用于培训，其余部分留给设备维护，并要求各部门在月底之前提交详细计划。"
)


def texts() -> dict[str, list[str]]:
    dice = random.Random(0)

    def cut(text: str, size: int = SIZE) -> list[str]:
        return [text[at : at + size] for at in (dice.randrange(len(text) - size) for _ in range(SAMPLES))]

    rows = [
        {"id": dice.randrange(10**6), "at": [dice.uniform(-90, 90), dice.randrange(999)]} for _ in range(999)
    ]
    words = topics["execmodel"].split()
    records = [
        {"name": dice.choice(words), "status": "open", "note": " ".join(words[i : i + 6])} for i in range(600)
    ]
    return {
        "English": cut(" ".join((topics["execmodel"] + topics["objects"] + topics["exceptions"]).split())),
        "Chinese": cut(CHINESE, 150),
        "Python": cut(inspect.getsource(asyncio.base_events) + inspect.getsource(inspect)),
        "numeric JSON": cut(json.dumps(rows)),
        "text JSON": cut(json.dumps(records, separators=(",", ":"))),
        "hexadecimal": cut(dice.randbytes(9999).hex()),
        "base64": cut(base64.b64encode(dice.randbytes(9999)).decode()),
    }


async def main(url: str) -> None:
    model = Model.llamacpp(base_url=url, counter="exact")
    encoder = Encoder(model)
    print("| Text | At first | After four reports | Bytes / 4 |\n|---|---|---|---|")
    async with Gateway(model) as gateway:
        for kind, samples in texts().items():
            first, later, naive, estimator = [], [], [], Estimator()
            for number, text in enumerate(samples):
                request = Request(messages=(Message(role="user", content=text),))
                truth, weight = (await gateway.count(request)).tokens, encoder.prompt(request).weight
                first.append(Estimator().tokens(weight) / truth - 1)
                naive.append(len(text.encode()) / 4 / truth - 1)
                if number >= 4:
                    later.append(estimator.tokens(weight) / truth - 1)
                estimator.learn(weight, truth)
            spans = (f"{min(errors):+.0%} to {max(errors):+.0%}" for errors in (first, later, naive))
            print(f"| {kind} | {' | '.join(spans)} |")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
