"""The James-Stein estimator of a vector of means."""

from jax import Array

from jaxreg.arrays import Numbers, as_numbers, cast_columns, float_dtype
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.programs import Work, program
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless, unless_positive
from jaxreg.frames import by_row, row_labels
from jaxreg.inputs.reading import flag, shaped
from jaxreg.inputs.reporter import report
from jaxreg.single_target import nan_if_faulty


def james_stein(
    x: Numbers, noise_var: Numbers, *, toward: Numbers | str = 0.0, positive_part: bool = True
) -> Array:
    """Shrink one noisy observation of each of ``p`` means::

        toward + (1 - (p - 2) noise_var / |x - toward|^2) (x - toward)

    For ``p >= 3`` its expected squared error is below that of ``x``, whatever the means are.
    Invalid values raise, or inside a JAX transform give NaN.

    Args:
        x: ``(p,)``.
        noise_var: The variance of the independent normal noise in each entry.
        toward: A number, ``(p,)``, or ``"mean"`` for the mean of ``x``. With ``"mean"``, ``p - 3``
            replaces ``p - 2`` in the formula, and ``p`` must be at least 4.
        positive_part: Whether to clip the shrinkage factor at 0, which lowers the error further.
    """
    toward = by_row("toward", toward, row_labels(x))
    clipped, x = flag("positive_part", positive_part), as_numbers("x", x)
    to_mean = isinstance(toward, str)
    if to_mean and toward != "mean":
        raise ValueError(f"toward must be 'mean', a number or a vector, not {toward!r}")
    if x.ndim != 1 or len(x) < 3 + to_mean:
        raise ValueError(
            f"x must have shape (p,) with p >= {3 + to_mean}, not {x.shape}: vmap over a batch"
        )
    dtype = float_dtype(x)
    point = None if to_mean else shaped("toward", toward, dtype, (), x.shape)
    noise_var = shaped("noise_var", noise_var, dtype, ())
    result, faults = _run(cast_columns("x", x, dtype), noise_var, point, clipped=clipped)
    report(result, faults)
    return result


@program("clipped", work=lambda *_, **__: Work(), places=False)
def _run(x: Array, noise_var: Array, point: Array | None, *, clipped: bool) -> tuple[Array, Faults]:
    constant = len(x) - (3 if point is None else 2)
    point = x[0] + xp.mean(x - x[0]) if point is None else point
    faults = unless_positive("noise_var", noise_var, or_zero=True)
    faults |= fault_unless(0, "x holds NaN or infinity", xp.isfinite(x))
    faults |= fault_unless(1, "toward holds NaN or infinity", xp.isfinite(point))

    away = x - point
    # Dividing by the spread first keeps the squares from overflow and underflow.
    spread = stop_gradient(xp.mean(xp.abs(away)))
    moved, spread = spread > 0, xp.where(spread > 0, spread, 1)
    length = xp.where(moved, xp.sum((away / spread) ** 2), 1)
    share = constant * (noise_var / spread / spread) / length
    result = x - share * away
    if clipped:
        result = xp.where((share < 1) & moved, result, point)
    return nan_if_faulty(faults, result), faults
