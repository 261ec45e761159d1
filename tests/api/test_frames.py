"""pandas, polars and pyarrow frames in the functional calls."""

import datetime
import decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from oracle import Exact, assert_same, base

import jaxreg

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
ARROW = SimpleNamespace(DataFrame=pa.table, Series=pa.array)

X, y, w = base(np.float64, p=4)
COLUMNS = {
    "dose": X[:, 0].tolist(),
    "smoker": (X[:, 1] > 0).tolist(),
    "visits": (9 * X[:, 2]).astype(int).tolist(),
    "price": [decimal.Decimal(f"{value:.2f}") for value in X[:, 3]],
}
PLAIN = np.array(list(COLUMNS.values()), float).T
LIBRARIES = pytest.mark.parametrize("library", [pd, pl, ARROW], ids=["pandas", "polars", "pyarrow"])
BAD_COLUMNS = {
    "names": [f"a{i}b" for i in range(60)],
    "digits": ["1"] * 60,
    "dates": [datetime.date(2020, 1, 1)] * 60,
    "times": [datetime.datetime(2020, 1, 1)] * 60,
    "durations": [datetime.timedelta(1)] * 60,
    "gaps": [None] + [1] * 59,
    "undecided": [None] + [True] * 59,
    "nested": [[1.0, 2.0]] * 60,
}


@LIBRARIES
def test_a_mixed_frame_gives_the_plain_arrays_fit(library):
    frame = library.DataFrame(COLUMNS)
    fit = jaxreg.ridge(frame, library.Series(y), 0.1, weights=library.Series(w))
    assert_same(fit.coef, Exact(PLAIN, y, 0.1, 0, weights=w).solve(), 1e-6)
    assert_same(fit.predict(frame), PLAIN @ np.asarray(fit.coef) + fit.intercept, 1e-12)


@LIBRARIES
@pytest.mark.parametrize("label", BAD_COLUMNS)
def test_a_column_that_is_not_numeric_is_named(library, label):
    frame = library.DataFrame({"dose": COLUMNS["dose"], label: BAD_COLUMNS[label]})
    with pytest.raises(ValueError, match=f"column '{label}' of X"):
        jaxreg.ridge(frame, y, 0.1)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.DataFrame({"pair": X}), "column 'pair' of X is nested"),
        (pl.DataFrame(COLUMNS).lazy(), r"\.collect\(\)"),
        (pl.DataFrame(COLUMNS).head(0), "X must have shape"),
        (pd.DataFrame(index=range(60)), "X must have shape"),
    ],
)
def test_other_frames_are_refused_with_the_cause(frame, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.ridge(frame, y, 0.1)


@LIBRARIES
def test_float32_columns_beside_flags_stay_float32(library):
    frame = library.DataFrame({"dose": X[:, 0].astype(np.float32), "smoker": X[:, 1] > 0})
    assert jaxreg.arrays.as_numbers("X", frame).dtype == np.float32


@pytest.mark.parametrize(
    "cell", [np.datetime64("NaT", "s"), pd.NaT, np.timedelta64(1, "s"), 1j, np.complex128(1j), None]
)
def test_an_object_array_must_hold_only_real_numbers(cell):
    cells = X.astype(object)
    assert_same(jaxreg.ridge(cells, y, 0.1).coef, jaxreg.ridge(X, y, 0.1).coef, 1e-12)
    cells[3, 1] = cell
    with pytest.raises(ValueError, match=r"column 1 of X .* must be numeric"):
        jaxreg.ridge(cells, y, 0.1)
