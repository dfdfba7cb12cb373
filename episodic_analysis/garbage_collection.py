"""Keep Python's garbage collector from searching what is being imported.

pandas and Ibis make some 200,000 objects that live as long as the process. Searching them for
garbage again and again takes a tenth of the time to a first answer.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect nothing inside the block. Afterwards the collector is set as it was before."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # what the program froze must stay frozen
            # These two move the new objects to the oldest generation, which is seldom searched.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
