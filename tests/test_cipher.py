import base64

import pytest
from temporalio.api.failure.v1 import Failure
from temporalio.converter import DataConverter
from temporalio.exceptions import ApplicationError

from jingwei.client.codec import data_converter
from jingwei.core.errors import ConfigError
from jingwei.journal.cipher import Cipher, WrongKey, is_sealed

OLD, NEW = (base64.b64encode(bytes([byte]) * 32).decode() for byte in (0xFB, 0x02))


def test_the_first_key_seals_and_every_key_opens():
    old, rotated = Cipher.from_keys(OLD), Cipher.from_keys(f" {NEW}, {OLD},\r\n")
    sealed = rotated.seal(b"secret")
    assert sealed.startswith(b"\x01" + rotated.key_ids[0].encode())
    assert b"secret" not in sealed
    assert sealed != rotated.seal(b"secret")
    assert rotated.open(sealed) == rotated.open(old.seal(b"secret")) == b"secret"
    with pytest.raises(WrongKey, match=f"key '{rotated.key_ids[0]}'"):
        old.open(sealed)


def test_a_key_may_be_url_safe_and_unpadded():
    respelled = OLD.replace("+", "-").replace("/", "_").rstrip("=")
    assert Cipher.from_keys(respelled).key_ids == Cipher.from_keys(OLD).key_ids


def test_any_changed_or_missing_byte_is_noticed():
    cipher = Cipher.from_keys(OLD)
    sealed = cipher.seal(b"secret")
    for at in range(len(sealed)):
        for damaged in (sealed[:at], sealed[:at] + bytes([sealed[at] ^ 0x80]) + sealed[at + 1 :]):
            with pytest.raises(WrongKey):
                cipher.open(damaged)


def test_json_is_not_taken_for_sealed_data():
    assert is_sealed(Cipher.from_keys(OLD).seal(b""))
    assert not is_sealed(b'{"text": "' + b"a" * 64 + b'"}')


@pytest.mark.parametrize("text", ["", " , ", "hunter2", "密钥", OLD[:20], f"{OLD},{NEW[4:]}"])
def test_a_bad_setting_says_how_to_make_a_key_and_shows_none(text):
    with pytest.raises(ConfigError, match="openssl rand") as caught:
        Cipher.from_keys(text)
    assert not any(part in str(caught.value) for part in ("hunter2", OLD[:8], NEW[:8]))


async def test_payloads_are_encrypted_and_plain_ones_still_read():
    converter = data_converter(Cipher.from_keys(OLD))
    (payload,) = await converter.encode([{"text": "secret"}])
    assert b"secret" not in payload.SerializeToString()
    plain = await DataConverter.default.encode(["plain"])
    assert await converter.decode([payload, *plain]) == [{"text": "secret"}, "plain"]


async def test_a_payload_under_another_key_is_left_as_it_is():
    payloads = await data_converter(Cipher.from_keys(OLD)).encode(["secret"])
    assert await data_converter(Cipher.from_keys(NEW)).payload_codec.decode(payloads) == payloads
    assert payloads[0].metadata["encoding"] == b"binary/encrypted"


async def test_failure_messages_causes_and_stack_traces_are_encrypted():
    def secret_function():
        raise ApplicationError("secret message", "secret detail", type="denied") from KeyError("secret cause")

    converter, failure = data_converter(Cipher.from_keys(OLD)), Failure()
    with pytest.raises(ApplicationError) as caught:
        secret_function()
    await converter.encode_failure(caught.value, failure)
    assert b"secret" not in failure.SerializeToString()
    error = await converter.decode_failure(failure)
    assert (error.message, error.type, *error.details) == ("secret message", "denied", "secret detail")
