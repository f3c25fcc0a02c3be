"""Temporal's own settings reach the connection. A proxy on loopback stands in for a secured frontend."""

import asyncio
import ssl
from contextlib import suppress
from types import SimpleNamespace

import hpack
import pytest
import trustme

import jingwei
from jingwei import Agent, Unavailable

HEADERS_FRAME, PREFACE_BYTES = 1, 24


def headers_in(stream):
    """The header lists in what an HTTP/2 client has sent."""
    decoder, at = hpack.Decoder(), PREFACE_BYTES
    while (end := at + 9 + int.from_bytes(stream[at : at + 3])) <= len(stream):
        if stream[at + 3] == HEADERS_FRAME:
            yield dict(decoder.decode(bytes(stream[at + 9 : end])))
        at = end


@pytest.fixture
async def frontend(temporal, tmp_path):
    authority, streams, writers = trustme.CA(), [], []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["h2"])
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    own = authority.issue_cert("worker.example")
    own.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    own.private_key_pem.write_to_path(tmp_path / "client.key")

    async def copy(reader, writer, kept):
        writers.append(writer)
        with suppress(OSError):
            while data := await reader.read(65536):
                kept += data
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        back, onward = await asyncio.open_connection(*temporal.address.split(":"))
        streams.append(sent := bytearray())
        await asyncio.gather(copy(reader, onward, sent), copy(back, writer, bytearray()))

    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield SimpleNamespace(address=address, context=context, streams=streams)
        for writer in writers:
            writer.transport.abort()


async def run_a_turn(store, script, name):
    async with (
        await jingwei.connect(store=store) as client,
        jingwei.Worker(client, [Agent(name, model=script("Done.").model())]),
    ):
        return (await client.run(name, "Hi")).text


async def test_tls_and_an_api_key_come_from_the_environment(
    frontend, store, script, name, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEMPORAL_ADDRESS", frontend.address)
    monkeypatch.setenv("TEMPORAL_API_KEY", "canary-key")
    with pytest.raises(Unavailable, match=r"(?i)certificate") as untrusted:
        await jingwei.connect(store=store)
    assert "canary-key" not in str(untrusted.value)

    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(tmp_path / "ca.pem"))
    assert await run_a_turn(store, script, name) == "Done."
    sent = [headers for stream in frontend.streams for headers in headers_in(stream)]
    assert {headers.get("authorization") for headers in sent} == {"Bearer canary-key"}


async def test_mutual_tls_comes_from_a_profile(frontend, store, script, name, tmp_path, monkeypatch):
    frontend.context.verify_mode = ssl.CERT_REQUIRED
    profile = tmp_path / "temporal.toml"
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(profile))
    trusting = (
        f"[profile.default]\naddress = '{frontend.address}'\n"
        f"[profile.default.tls]\nserver_ca_cert_path = '{tmp_path}/ca.pem'\n"
    )
    profile.write_text(trusting)
    with pytest.raises(Unavailable, match=frontend.address):
        await jingwei.connect(store=store)

    profile.write_text(
        f"{trusting}client_cert_path = '{tmp_path}/client.pem'\nclient_key_path = '{tmp_path}/client.key'\n"
    )
    assert await run_a_turn(store, script, name) == "Done."
