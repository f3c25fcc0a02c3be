"""Encrypt what crosses Temporal: payloads, failure messages and stack traces."""

from collections.abc import Sequence

from google.protobuf.message import DecodeError
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadCodec

from jingwei.journal.cipher import Cipher, WrongKey

ENCRYPTED = b"binary/encrypted"


def data_converter(cipher: Cipher | None) -> DataConverter:
    """Temporal's default converter, which also encrypts if there is a cipher."""
    if cipher is None:
        return DataConverter.default
    return DataConverter(
        payload_codec=_Codec(cipher), failure_converter_class=DefaultFailureConverterWithEncodedAttributes
    )


class _Codec(PayloadCodec):
    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            Payload(metadata={"encoding": ENCRYPTED}, data=self._cipher.seal(payload.SerializeToString()))
            for payload in payloads
        ]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._open(payload) for payload in payloads]

    def _open(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != ENCRYPTED:
            return payload
        try:
            return Payload.FromString(self._cipher.open(payload.data))
        except (WrongKey, DecodeError):
            # Raising here would fail the workflow task for ever. The reader sees the encoding, and says why.
            return payload
