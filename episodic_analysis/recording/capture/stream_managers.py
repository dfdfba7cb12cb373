"""SDK helpers such as `client.messages.stream()`, which send their request only when entered."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def is_stream_manager(value: Any) -> bool:
    return type(value).__name__.endswith("StreamManager")


class StreamManager:
    """Enters `manager` within `context`, and shows the stream to `opened`."""

    def __init__(
        self,
        manager: Any,
        context: AbstractContextManager[Any],
        opened: Callable[[Any], object] = lambda stream: None,
    ) -> None:
        self._manager, self._context, self._opened = manager, context, opened

    def __enter__(self) -> Any:
        with self._context:
            stream = self._manager.__enter__()
        self._opened(stream)
        return stream

    async def __aenter__(self) -> Any:
        with self._context:
            stream = await self._manager.__aenter__()
        self._opened(stream)
        return stream

    def __exit__(self, *error: Any) -> Any:
        return self._manager.__exit__(*error)

    async def __aexit__(self, *error: Any) -> Any:
        return await self._manager.__aexit__(*error)
