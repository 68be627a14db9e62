"""Derives the coefficients in src/bellows/backends/cpu/codegen/vector_math.cpp."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[Array], Array]

erf = np.vectorize(math.erf)
erfc = np.vectorize(math.erfc)
HALF_LN2 = 0.3467


def minimax(basis: Array, target: Array) -> Array:
    """Minimizes the largest residual, by Lawson's reweighted least squares."""
    emphasis = np.ones(len(target))
    for _ in range(300):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - target) + 1e-30
        emphasis /= emphasis.sum()
    return np.asarray(solution, dtype=np.float64)


def fit(
    name: str,
    interval: tuple[float, float],
    powers: range,
    target: Function,
    scale: Function,
    single: bool = True,
) -> None:
    """Prints the c that bring sum(c * x**power) closest to target(x), in units of scale(x)."""
    low, high = interval
    x = low + (high - low) * (1 - np.cos(np.pi * (np.arange(600) + 0.5) / 600)) / 2
    basis = np.stack([x**power / scale(x) for power in powers], axis=1)
    rest = target(x) / scale(x)
    terms = []
    # Each coefficient is rounded before the later ones are fitted, so that they make up for it.
    for i in range(len(powers)):
        exact = minimax(basis[:, i:], rest)[0]
        term = np.float32(exact) if single else exact
        rest -= float(term) * basis[:, i]
        terms.append(str(term))
    print(f"// Off by at most {np.abs(rest).max():.1e}.")
    print(f"constexpr double {name}[] = {{{', '.join(terms)}}};")


def main() -> None:
    around_zero = (-HALF_LN2, HALF_LN2)
    fit("kExp", around_zero, range(2, 7), lambda x: np.expm1(x) - x, np.exp)
    fit("kExpm1", around_zero, range(2, 7), lambda x: np.expm1(x) - x, np.expm1)
    fit("kLog1p", (-0.293, 0.4143), range(2, 11), lambda x: np.log1p(x) - x, np.log1p)
    fit("kSin", (0, 0.83), range(3, 9, 2), lambda x: np.sin(x) - x, np.sin)
    fit("kCos", (0, 0.83), range(2, 10, 2), lambda x: np.cos(x) - 1, np.cos)
    fit("kTanhNear", (0, 0.625), range(3, 13, 2), lambda x: np.tanh(x) - x, np.tanh)
    fit(
        "kTanhFar",
        (-HALF_LN2 / 2, HALF_LN2 / 2),
        range(1, 6),
        lambda x: np.expm1(2 * x),
        lambda x: np.exp(2 * x),
    )
    fit("kErfNear", (0, 1), range(1, 15, 2), lambda x: erf(x) - x, erf)
    fit(
        "kErfFar",
        (0, 3),
        range(9),
        lambda x: erfc(x + 1) ** 0.25,
        lambda x: 0.25 * erfc(x + 1) ** -0.75,
    )
    fit("kTan", (0, 0.79), range(1, 17, 2), np.tan, np.tan, single=False)
    fit("kAtan", (0, 1), range(1, 21, 2), np.arctan, np.arctan, single=False)

    def log2_of_ratio(x: Array) -> Array:
        return np.asarray(2 * np.arctanh(x) / math.log(2))

    fit("kLog2", (0, 0.1716), range(1, 11, 2), log2_of_ratio, log2_of_ratio, single=False)
    fit("kExp2", (-0.5, 0.5), range(1, 8), lambda x: np.exp2(x) - 1, np.exp2, single=False)


if __name__ == "__main__":
    main()
