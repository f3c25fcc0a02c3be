"""Real clients against real sockets on loopback."""

import asyncio
import smtplib
import socket
import sqlite3
import ssl
import struct
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager, suppress

import aiohttp
import httpx
import openai
import psycopg
import pytest
import requests

from jingwei.host.uncertainty import may_still_take_effect


@contextmanager
def server(behaviour):
    """Gives a port. The server reads one request, and then does what `behaviour` says."""
    over = threading.Event()
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))

        def serve():
            with suppress(OSError), listener.accept()[0] as peer:
                peer.recv(65536)
                if behaviour == "hangs":
                    over.wait()
                elif behaviour == "resets":
                    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                elif behaviour == "stops halfway":
                    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{")
                elif isinstance(behaviour, int):
                    peer.sendall(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % behaviour)

        if behaviour != "refuses":
            listener.listen()
            threading.Thread(target=serve, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            over.set()


def with_httpx(url, timeout):
    httpx.post(url, timeout=timeout, trust_env=False, verify=False).raise_for_status()


def with_urllib(url, timeout):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", timeout).read()


def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, timeout=timeout).raise_for_status()


def with_aiohttp(url, timeout):
    async def post():
        limit = aiohttp.ClientTimeout(total=timeout)
        async with aiohttp.ClientSession(timeout=limit, raise_for_status=True) as session:
            await (await session.post(url)).read()

    asyncio.run(post())


def with_a_vendors_sdk(url, timeout):
    direct = openai.DefaultHttpxClient(trust_env=False, verify=False)
    with openai.OpenAI(
        base_url=url, api_key="none", timeout=timeout, max_retries=0, http_client=direct
    ) as sdk:
        sdk.post("/pay", cast_to=str)


def verdict(client, *arguments):
    with pytest.raises(Exception) as caught:
        client(*arguments)
    return may_still_take_effect(caught.value)


UNSETTLED = ["hangs", "resets", "closes", "stops halfway", 502, 504]


@pytest.mark.parametrize("client", [with_httpx, with_urllib, with_requests, with_aiohttp, with_a_vendors_sdk])
@pytest.mark.parametrize("behaviour", [*UNSETTLED, "refuses", 400, 503])
def test_an_http_request_is_unsettled_unless_it_was_refused_or_answered(client, behaviour):
    with server(behaviour) as port:
        timeout = 0.1 if behaviour == "hangs" else 30
        assert verdict(client, f"http://127.0.0.1:{port}/", timeout) == (behaviour in UNSETTLED)


def test_a_name_that_does_not_resolve_settles_it(monkeypatch):
    def no_such_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    for client in (with_httpx, with_urllib, with_requests, with_a_vendors_sdk):
        assert not verdict(client, "http://localhost:1/", 30)


def test_a_mail_server_that_hangs_up_leaves_it_unsettled():
    with server("closes") as port:
        mail = smtplib.SMTP(local_hostname="localhost")
        mail.sock = socket.create_connection(("127.0.0.1", port))
        assert verdict(mail.data, "Hello")
    with server("refuses") as port:
        assert not verdict(smtplib.SMTP, "127.0.0.1", port, "localhost")


def test_postgres_settles_it_by_refusing_or_answering_but_not_by_going_away():
    with server("refuses") as port:
        assert not verdict(psycopg.connect, f"host=127.0.0.1 port={port}")

    def goes_away(listener):
        with listener.accept()[0] as peer:
            peer.recv(65536)
            peer.sendall(b"R\0\0\0\x08\0\0\0\0" + b"Z\0\0\0\x05I")  # authenticated, and ready for a query
            peer.recv(65536)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=goes_away, args=[listener], daemon=True).start()
        address = f"host=127.0.0.1 port={listener.getsockname()[1]} sslmode=disable gssencmode=disable"
        assert verdict(psycopg.connect(address, autocommit=True).execute, "select 1")
    assert may_still_take_effect(psycopg.errors.AdminShutdown())
    assert not may_still_take_effect(psycopg.errors.DeadlockDetected())
    assert not may_still_take_effect(psycopg.errors.UniqueViolation())


def test_a_subprocess_that_times_out_is_unsettled_and_one_that_fails_is_not():
    assert verdict(
        lambda: subprocess.run([sys.executable, "-c", "import time; time.sleep(30)"], timeout=0.01)
    )
    assert not may_still_take_effect(subprocess.CalledProcessError(1, "pay"))


def test_a_broken_connection_counts_however_it_is_wrapped():
    def hidden():
        try:
            raise ssl.SSLEOFError()
        except OSError:
            raise RuntimeError("Payment failed.") from None

    def refused_then_broken():
        try:
            raise ConnectionRefusedError()
        except OSError:
            raise ConnectionError("The second address hung up.")  # noqa: B904

    assert verdict(hidden)
    assert verdict(refused_then_broken)
    assert may_still_take_effect(ExceptionGroup("", [KeyError(), ExceptionGroup("", [TimeoutError()])]))


def test_ordinary_errors_settle_it():
    circle = ValueError("timeout")
    circle.__cause__ = circle
    errors = [circle, KeyError(504), FileNotFoundError(), sqlite3.OperationalError("no such table")]
    assert not any(map(may_still_take_effect, [*errors, ssl.SSLCertVerificationError()]))
