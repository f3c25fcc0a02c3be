"""Which of the optional providers are installed, found out without importing them."""

from importlib.util import find_spec

_PACKAGES = {
    "pydantic-ai": ("pydantic_ai",),
    "anthropic": ("pydantic_ai", "anthropic"),
    "gemini": ("pydantic_ai", "google.genai"),
    "openai": ("pydantic_ai", "openai"),
}


def is_installed(extra: str) -> bool:
    try:
        return all(find_spec(package) for package in _PACKAGES[extra])
    except ImportError:  # a parent package is missing
        return False
