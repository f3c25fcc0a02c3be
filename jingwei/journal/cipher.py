"""One key setting for everything that is stored: AES-256-GCM, with old keys kept for reading."""

import base64
import hashlib
import os
from collections.abc import Sequence

from jingwei.core.errors import ConfigError

# A sealed value is the format byte, the key's ID, the nonce, then the ciphertext with its tag.
_FORMAT = b"\x01"
_ID_END = 1 + 8
_NONCE_END = _ID_END + 12
_TAG = 16

_MAKE_A_KEY = "Make a key with `openssl rand -base64 32`, and separate several with commas."


class WrongKey(ConfigError):
    """Sealed data cannot be opened with the keys at hand."""


def is_sealed(data: bytes) -> bool:
    """Whether `data` has the form that `Cipher.seal` gives. JSON never has."""
    return data[:1] == _FORMAT and len(data) >= _NONCE_END + _TAG


class Cipher:
    """Seals with the first key, and opens with any."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError:
            raise ConfigError(
                "JINGWEI_KEYS is set, but the cryptography package is missing. "
                "Install Jingwei with its `encryption` extra."
            ) from None
        self._keys = {hashlib.sha256(b"jingwei key id" + key).hexdigest()[:8]: AESGCM(key) for key in keys}
        self.key_ids: tuple[str, ...] = tuple(self._keys)

    @classmethod
    def from_keys(cls, text: str) -> "Cipher":
        """Parse JINGWEI_KEYS: 32-byte keys in base64, separated by commas."""
        entries = text.replace(",", " ").split()
        if not entries:
            raise ConfigError(f"JINGWEI_KEYS holds no key. {_MAKE_A_KEY}")
        keys = [_decode(entry) for entry in entries]
        for number, key in enumerate(keys, 1):
            if len(key) != 32:
                raise ConfigError(f"Key {number} of JINGWEI_KEYS is not 32 bytes in base64. {_MAKE_A_KEY}")
        return cls(keys)

    def seal(self, plain: bytes) -> bytes:
        key_id, nonce = self.key_ids[0], os.urandom(_NONCE_END - _ID_END)
        header = _FORMAT + key_id.encode()
        return header + nonce + self._keys[key_id].encrypt(nonce, plain, header)

    def open(self, sealed: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        if not is_sealed(sealed):
            raise WrongKey("The data is not encrypted, or is damaged. Restore it from a backup.")
        header, nonce, body = sealed[:_ID_END], sealed[_ID_END:_NONCE_END], sealed[_NONCE_END:]
        key_id = header[1:].decode("latin-1")
        if key_id not in self._keys:
            raise WrongKey(
                f"The data was encrypted with key {key_id!r}, but JINGWEI_KEYS holds only "
                f"{', '.join(self.key_ids)}. Add that key to the end of JINGWEI_KEYS."
            )
        try:
            return self._keys[key_id].decrypt(nonce, body, header)
        except InvalidTag:
            raise WrongKey(
                f"The data was changed after key {key_id!r} encrypted it. Restore it from a backup."
            ) from None


def _decode(entry: str) -> bytes:
    """Either base64 alphabet, padded or not. What is not base64 gives no bytes."""
    try:
        return base64.b64decode(entry.rstrip("=").replace("-", "+").replace("_", "/") + "=", validate=True)
    except ValueError:
        return b""
