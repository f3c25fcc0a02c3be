"""What only a server's own endpoints can tell: the real window, an exact count, a prompt cut in silence."""

import asyncio
from contextlib import suppress

from jingwei.core import tokens
from jingwei.core.data import Json, JsonObject, dumps, well_formed
from jingwei.core.generation import Message, ModelError, NativeTools, Request, Response
from jingwei.models.http import Http
from jingwei.models.model import LOCAL_SERVERS, Model
from jingwei.models.ordering import images_after_results, strict_order
from jingwei.models.wire import Prompt, as_text, tool_list

_LOAD_SECONDS = 120


def dig(value: Json, *path: str) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def entries(value: Json, key: str) -> list[JsonObject]:
    found = dig(value, key)
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def _size(value: Json) -> int | None:
    return value if type(value) is int and value > 0 else None


class Served:
    def __init__(self, model: Model, http: Http) -> None:
        self._model, self._http, self.root = model, http, http.address.root
        self._window: int | None = None
        self._known = model.server not in LOCAL_SERVERS
        self._asking = asyncio.Lock()
        self._counting = asyncio.Semaphore(model.concurrency)

    async def window(self) -> int | None:
        """The served window, or None. A server that cannot be reached is asked again next time."""
        if not self._known:
            with suppress(ModelError, TimeoutError):  # the call that follows reports what is wrong
                async with asyncio.timeout(min(self._model.timeout, _LOAD_SECONDS)), self._asking:
                    if not self._known:
                        self._window, self._known = await self._ask_window(), True
        return self._window

    @property
    def last_window(self) -> int | None:
        """The served window as far as it is known, without asking."""
        return self._window

    def forget_window(self) -> None:
        self._known = self._model.server not in LOCAL_SERVERS

    async def count(self, body: bytes) -> int:
        """llama.cpp's own count of the prompt that it would make of `body`."""
        async with self._counting:
            prompt = dig(await self._ask(f"{self.root}/apply-template", body), "prompt")
            if isinstance(prompt, str):
                question = {"content": prompt, "add_special": True, "parse_special": True}
                if isinstance(found := dig(await self._post("/tokenize", question), "tokens"), list):
                    return len(found)
        raise ModelError("protocol", f'{self.root} does not count as llama.cpp does. Drop counter="exact".')

    async def refuse_cut_prompt(self, request: Request, prompt: Prompt, response: Response) -> None:
        """Ollama drops old messages, then tokens, until a prompt fits, and answers as if it had not."""
        try:
            cut = await self._was_cut(request, prompt, response)
        except ModelError as error:
            error.response = response
            raise
        if cut:
            window = f" of {self._window} tokens" if self._window else ""
            raise ModelError(
                "context_overflow",
                f"Ollama cut the prompt to fit its window{window}, so its answer was not used. Send less, "
                "or raise OLLAMA_CONTEXT_LENGTH or the model's num_ctx.",
                response=response,
            )

    async def _was_cut(self, request: Request, prompt: Prompt, response: Response) -> bool:
        read, written = response.usage.input_tokens, response.usage.output_tokens
        running = await self.optional(f"{self.root}/api/ps")
        if window := self._loaded_window(running):
            self._window = window
        if read and window:
            if read + (written or 1) > window:
                return True
            # Ollama keeps all that fits, and a token is at least a byte. So if there was room for the
            # largest part once more, nothing was left out.
            largest = max(len(piece.data) for piece in (*prompt.messages, prompt.constraint))
            if read + largest + tokens.TEMPLATE_TOKENS + tokens.TOOLS_TOKENS < window:
                return False
        if dig(running, "models") is not None:
            try:
                if whole := _size(dig(await self._ask_uncut(request), "prompt_eval_count")):
                    return whole >= (window or whole + 1) or whole > (read or whole) + tokens.TEMPLATE_TOKENS
            except ModelError as error:
                if error.kind == "context_overflow":
                    return True
                if error.transient:
                    raise
        # A proxy hides Ollama's own API, so only a count far below any tokenizer's gives a cut away.
        least = prompt.weight.narrow / 2 + prompt.weight.wide / 6
        return max(read or 0, least) >= self._model.context_window or (read or least) + 256 < least

    async def _ask_uncut(self, request: Request) -> Json:
        """Only Ollama's own API can be told not to cut. The prompt is in its cache, so this is quick."""
        messages = [_native(message) for message in strict_order(images_after_results(request.messages))]
        question = {"model": self._model.name, "messages": messages, "stream": False, "truncate": False}
        question["options"] = {"num_predict": 1}
        if isinstance(request.constraint, NativeTools):
            question["tools"] = tool_list(self._model, request.constraint)
        return await self._post("/api/chat", question)

    async def _ask_window(self) -> int | None:
        if self._model.server == "llamacpp":
            props = await self.optional(f"{self.root}/props")
            return _size(dig(props, "default_generation_settings", "n_ctx"))
        if self._model.server == "vllm":
            listed = entries(await self.optional(f"{self._http.address.base}/models"), "data")
            return next(
                (_size(m.get("max_model_len")) for m in listed if m.get("id") == self._model.name), None
            )
        if dig(await self.optional(f"{self.root}/api/ps"), "models") is None:
            return None
        # Ollama settles the window as it loads a model, and a request with no prompt only loads it.
        await self._post("/api/generate", {"model": self._model.name, "stream": False})
        return self._loaded_window(await self.optional(f"{self.root}/api/ps"))

    def _loaded_window(self, running: Json) -> int | None:
        names = (self._model.name.lower(), f"{self._model.name.lower()}:latest")
        loaded = (entry for entry in entries(running, "models") if str(entry.get("name")).lower() in names)
        return _size(dig(next(loaded, None), "context_length"))

    async def optional(self, url: str, question: JsonObject | None = None) -> Json:
        """The JSON at `url`, or None if this server has no such thing."""
        try:
            return await self._ask(url, None if question is None else dumps(question).encode())
        except ModelError as error:
            if error.transient:
                raise
            return None

    async def _ask(self, url: str, body: bytes | None = None) -> Json:
        """These questions cost the Task nothing, so a dropped connection need not reach its ledger."""
        try:
            return await self._http.json(url, body)
        except ModelError as error:
            if not error.transient:
                raise
        return await self._http.json(url, body)

    async def _post(self, path: str, question: JsonObject) -> Json:
        return await self._ask(self.root + path, well_formed(dumps(question)).encode())


def _native(message: Message) -> JsonObject:
    calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in message.tool_calls]
    images = [image.as_base64() for image in message.images]
    return {"role": message.role, "content": as_text(message), "tool_calls": calls, "images": images}
