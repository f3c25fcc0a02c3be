"""Real models on a real llama.cpp. The first run downloads 7 GB, and each test takes minutes."""

import json

import pytest

from jingwei import Agent, Image, Model
from jingwei.testing import kill_worker_in, local
from scripts.real_model.serve import serve
from tests.models.server import png

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.fixture
def thinking_model():
    """A server for each test, because a cached prompt changes what the model writes."""
    with serve("thinking", precision="Q4_K_M") as url:
        yield url


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
async def test_a_thinking_model_refunds_once_across_a_wait_and_a_kill(thinking_model, api, tmp_path):
    refunds = tmp_path / "refunds.txt"
    env = {"MODEL_URL": thinking_model, "REFUNDS": str(refunds)}
    async with kill_worker_in("refund", agent=f"tests.models.real_desk:{api}", env=env) as client:
        turn, waits = await client.run("support", "Please refund order 42."), []
        while pending := turn.pending:
            waits.append(pending.kind)
            if pending.kind == "question":
                turn = await client.reply(turn, "Yes. Refund order 42 in full.")
            elif pending.kind == "approval":
                turn = await client.approve(turn)
            else:
                turn = await client.resolve(turn, executed="Refunded 3500 cents on order 42.")
        print(waits, turn.usage, turn.text or turn.message)
        records = client.records(turn.session_id, kinds=["model_response"])
        responses = [record.body["response"] async for record in records]
        assert turn.status == "completed", json.dumps(responses, indent=1)
        assert refunds.read_text() == "42 3500\n" and waits[-2:] == ["approval", "review"]
        assert any(response["reasoning"] for response in responses)


async def test_a_vision_model_answers_about_an_attached_image():
    with serve("vision") as url:
        # It is too small to follow the JSON protocol. With no tool on offer, it answers in plain text.
        model = Model.llamacpp(base_url=url, images=True, native_tools=True, timeout=1800)
        async with local(Agent("eye", model=model, can_ask=False)) as client:
            for name, colour in {"red": (255, 0, 0), "blue": (0, 0, 255)}.items():
                picture = Image(png(256, 256, colour))
                turn = await client.run(
                    "eye", "What colour is this image? Answer in one word.", attachments=[picture]
                )
                print(turn.usage, turn.text or turn.message)
                assert name in turn.text.lower()
