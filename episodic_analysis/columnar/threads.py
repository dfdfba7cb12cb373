"""Array work on every core. NumPy, Arrow and DuckDB release the GIL, so threads are enough."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")
CORES: int = min(pa.cpu_count(), 8)


def in_threads(function: Callable[[T], R], items: list[T], number: int = CORES) -> list[R]:
    if len(items) < 2:
        return [function(item) for item in items]
    threads = ThreadPoolExecutor(number)
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)  # so that an interrupt doesn't wait for the rest
