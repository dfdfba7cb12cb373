"""`instrument()`: seeing model requests as `httpx` or `httpx2` sends them."""

import functools
import importlib
import importlib.util
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from episodic_analysis.recording.active_calls import enclosing_call, enclosing_calls
from episodic_analysis.recording.apis.api import Api
from episodic_analysis.recording.apis.prompt_history import Prompt
from episodic_analysis.recording.apis.registry import api_at, is_model_request
from episodic_analysis.recording.capture.exchange import Exchange
from episodic_analysis.recording.context import current
from episodic_analysis.recording.journal import Journal

_LIBRARIES = ("httpx", "httpx2")
_hooked: set[str] = set()
_lock = threading.Lock()
_recording = threading.Event()


@dataclass
class ModelRequest:
    sent: Any  # the HTTP library's own request
    api: Api
    prompt: Prompt


def instrument() -> None:
    """Record the model requests that are made inside a run, on any SDK or framework.

    Call it once, before or after the agent is built. It knows Chat Completions, Responses and
    Anthropic's Messages on any host, streamed or not, when they are sent with `httpx` or `httpx2`.
    Other requests, and all headers, are left alone.
    """
    _recording.set()
    hook_clients()


def hook_clients() -> None:
    """Every transport is called from one method, and SDKs act differently if `send` is replaced."""
    with _lock:
        for name in _LIBRARIES:
            if name not in _hooked and importlib.util.find_spec(name):
                _hooked.add(name)
                _hook(importlib.import_module(name))


def _hook(library: ModuleType) -> None:
    send = library.Client._send_single_request
    send_async = library.AsyncClient._send_single_request

    @functools.wraps(send)
    def hooked(client: Any, sent: Any) -> Any:
        if (request := parse_request(sent)) is None:
            return send(client, sent)
        with _intercepted(request) as (exchange, replies):
            replayed = replies and replies.answer(request)
            return follow(replayed or send(client, sent), exchange, bool(replayed))

    @functools.wraps(send_async)
    async def hooked_async(client: Any, sent: Any) -> Any:
        if (request := parse_request(sent)) is None:
            return await send_async(client, sent)
        with _intercepted(request) as (exchange, replies):
            replayed = replies and await replies.answer_async(request)
            return follow(replayed or await send_async(client, sent), exchange, bool(replayed))

    library.Client._send_single_request = hooked
    library.AsyncClient._send_single_request = hooked_async


@contextmanager
def _intercepted(request: ModelRequest) -> Iterator[tuple[Exchange | None, Any]]:
    """Give the request's record, and the recorded replies that answer it. Either may be None."""
    journal, player = current()
    replies = next((call.replies for call in enclosing_calls() if call.replies), None)
    if replies is None and player is not None:
        replies = player.replies()
    exchange = start_exchange(journal, request) if journal and _recording.is_set() else None
    try:
        yield exchange, replies
    except BaseException as error:
        if exchange:
            exchange.end(error)
        raise


def parse_request(sent: Any) -> ModelRequest | None:
    """Return None for an HTTP request that is not to a model."""
    api = api_at(sent.url.path) if sent.method == "POST" else None
    if api is None:
        return None
    try:
        prompt = Prompt(sent.content)
    except (ValueError, RecursionError, library_of(sent).RequestNotRead):  # a form, or an upload
        return None
    return ModelRequest(sent, api, prompt) if is_model_request(api, prompt.fields) else None


def start_exchange(journal: Journal, request: ModelRequest) -> Exchange | None:
    with journal.catching_faults():
        if call := enclosing_call(journal):
            call.sent_request = True
        return Exchange(journal, request.api, request.prompt, request.sent)
    return None


def follow(response: Any, exchange: Exchange | None, replayed: bool = False) -> Any:
    """Let the exchange see the response's body as the agent reads it."""
    if exchange is not None:
        with exchange.journal.catching_faults():
            exchange.replayed = replayed
            exchange.responded(response)
            if response.is_closed:  # a mock transport gives its body at once
                exchange.end(is_whole=True, body=response.content)
            else:
                tee = stream_class(_Tee, library_of(response))
                response.stream = tee(response.stream, exchange)
    return response


def library_of(value: Any) -> Any:
    """The HTTP library that made a request or a response, or None if neither did."""
    names = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((sys.modules[name] for name in names if name in _LIBRARIES), None)


class _Tee:
    """Passes each chunk on as it comes, and keeps it."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._exchange.add(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(None if isinstance(error, GeneratorExit) else error)
            raise
        self._exchange.end(is_whole=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                self._exchange.add(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(None if isinstance(error, GeneratorExit) else error)
            raise
        self._exchange.end(is_whole=True)

    def close(self) -> None:
        self._exchange.end()
        self._stream.close()

    async def aclose(self) -> None:
        self._exchange.end()
        await self._stream.aclose()


@functools.cache
def stream_class(base: type, library: Any) -> Any:
    """A library accepts only subclasses of its own stream classes."""
    return type(base.__name__, (base, library.SyncByteStream, library.AsyncByteStream), {})
