"""A model's key, read when a call is made, and everything that must be kept out of its errors."""

import base64
import os

from jingwei.core.generation import ModelError
from jingwei.models.model import Model, is_key

_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
}


def api_key(model: Model) -> str:
    """Empty if there is none, which only the provider's own service is sure to refuse."""
    variables = _VARIABLES.get(model.server or "")
    if model.api_key is not None or not variables:
        return (model.api_key or "").strip()
    key = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")
    if not is_key(key) or (not key and model.address and model.address.is_hosted):
        raise ModelError(
            "invalid_request", f"Set {variables[0]} to a key where the model is called.", unsent=True
        )
    return key


def basic_login(login: tuple[str, str]) -> str:
    return base64.b64encode(":".join(login).encode()).decode()


def secrets(model: Model) -> list[str]:
    # A short value is no key, and hiding it would garble the words that happen to contain it.
    found = [word for value in (model.headers or {}).values() for word in value.split() if len(word) > 6]
    if address := model.address:
        values = (pair.partition("=")[2] for pair in address.query.split("&"))
        found += [value for value in values if len(value) > 11]
        if address.login:
            found += [address.login[1], basic_login(address.login)]
    return [secret for secret in (api_key(model), *found) if secret]
