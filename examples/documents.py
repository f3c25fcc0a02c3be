"""Questions over a folder of text files. A long file reaches the model a page at a time.

    DOCUMENTS=docs jingwei run librarian "What does a Task spend by default?" --app examples/documents.py

MODEL and MODEL_URL choose the Ollama model. DOCUMENTS is the folder; the default is ./docs.
"""

import heapq
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jingwei import Agent, Model, read_result, tool

SUFFIXES = (".md", ".rst", ".txt")
MOST_BYTES = 1024 * 1024


def library() -> dict[str, Path]:
    """All that the model may read. Its text is only ever a key here, never a path, so it cannot escape."""
    root = Path(os.environ.get("DOCUMENTS", "docs")).resolve(strict=True)
    found = {path.relative_to(root).as_posix(): path for path in sorted(root.rglob("*"))}
    return {
        name: path
        for name, path in found.items()
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in name.split("/"))
        and path.is_file()
        and path.resolve().is_relative_to(root)  # A link may point outside.
        and path.stat().st_size <= MOST_BYTES
    }


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def matches(words: set[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for name, path in library().items():
        offset = 0
        for line in text_of(path).splitlines(keepends=True):
            if score := sum(word in line.casefold() for word in words):
                yield score, {"document": name, "offset": offset, "line": line.strip()[:200]}
            offset += len(line)


@tool(effect="read_only")
def list_documents() -> list[str]:
    """List the documents' names."""
    return list(library())


@tool(effect="read_only")
def search(words: str) -> list[dict[str, Any]]:
    """Find the lines that hold most of these words, with each line's offset in its document."""
    best = heapq.nlargest(8, matches(set(words.casefold().split())), key=lambda match: match[0])
    return [line for _, line in best]


@tool(effect="read_only")
def open_document(name: str) -> str:
    """Read a document. A long one comes back as a reference for read_result."""
    path = library().get(name)
    return text_of(path) if path else "There is no such document. Use list_documents."


librarian = Agent(
    "librarian",
    model=Model.ollama(os.environ.get("MODEL", "qwen3:1.7b"), base_url=os.environ.get("MODEL_URL")),
    instructions="Answer from the documents, and name the one that you used. Search first.",
    tools=[search, list_documents, open_document, read_result],
    max_steps=16,
)
