import numpy as np
import pyarrow as pa
import pytest

from episodic_analysis.columnar import NAME, TIME, Rows, typed

TYPES = [pa.int8(), pa.int64(), pa.float64(), pa.bool_(), pa.string(), NAME, TIME]


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_taking_rows_twice_gives_what_arrow_gives(kind):
    random = np.random.default_rng(0)
    for _ in range(50):
        numbers = pa.array(random.integers(0, 5, 12), mask=random.random(12) < 0.3)
        expected = typed(numbers.cast(pa.string()) if kind == NAME else numbers, kind).slice(3)
        rows = Rows({"x": expected}, len(expected))
        for _ in range(2):
            chosen = random.integers(-1, len(rows), random.integers(0, 4))
            rows, expected = rows.take(chosen), expected.take(pa.array(chosen, mask=chosen < 0))
            assert rows.has("x").tolist() == expected.is_valid().to_pylist()
            if random.random() < 0.5:  # a column is copied only once it is read
                assert rows.values("x") == expected.to_pylist()
        assert rows.values("x") == expected.to_pylist()
