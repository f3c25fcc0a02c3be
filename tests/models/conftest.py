import pytest

from jingwei.core.generation import ModelError
from jingwei.models.gateway import Gateway
from jingwei.models.model import Model
from tests.models.server import Onlooker, Server, ask


@pytest.fixture
async def server():
    server = Server()
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
async def connect(server):
    """Makes gateways to the server: of a preset, or of a model that declares both constraints."""
    gateways = []

    def connect(preset=None, recorder=None, **settings):
        if not preset:
            settings = {"native_tools": True, "json_schema": True} | settings
        settings = {"base_url": server.url, "stream": False} | settings
        gateways.append(Gateway((preset or Model)("m", **settings), recorder=recorder))
        return gateways[-1]

    yield connect
    for gateway in gateways:
        await gateway.aclose()


@pytest.fixture
def send(server, connect):
    """One call as the runtime makes it, streamed if the reply is. Gives the response or the error."""

    async def send(reply, request=None, on_delta=None, **settings):
        server.says(reply)
        streamed = "event-stream" in str(getattr(reply, "headers", ""))
        gateway = connect(**{"stream": streamed} | settings)
        try:
            return await gateway.call(request or ask(), Onlooker(), on_delta=on_delta)
        except ModelError as error:
            return error

    return send
