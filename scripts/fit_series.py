"""Prints src/bellows/torch/ops/series_tables.h. Pipe it through clang-format.

Each table interpolates a smooth part of a special function at Chebyshev nodes, from mpmath's values
at 40 digits, and ends where the coefficients are too small for a float64 to notice.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mpmath import mp  # type: ignore[import-untyped]

mp.dps = 40

NODES = 72
NEGLIGIBLE = 2e-17


class Fit(NamedTuple):
    name: str
    meaning: str
    function: Callable[[Any], Any]
    low: float
    high: float


def coefficients(fit: Fit) -> list[float]:
    angles = [mp.pi * (node + 0.5) / NODES for node in range(NODES)]
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    values = [fit.function(middle + radius * mp.cos(angle)) for angle in angles]
    series = [
        float(mp.fdot(values, [mp.cos(k * angle) for angle in angles]) * (2 if k else 1) / NODES)
        for k in range(NODES)
    ]
    while abs(series[-1]) < NEGLIGIBLE:
        series.pop()
    if len(series) == NODES:
        raise ArithmeticError(f"{fit.name} has not converged")
    return series


def over_half_line(name: str, meaning: str, function: Callable[[Any], Any]) -> Fit:
    return Fit(name, f"{meaning}, of 1 / (x + 4)", lambda u: function(1 / u - 4), 0, 0.25)


def inverse_erf_ratio(w: Any) -> Any:
    """erfinv(y) / y, where w = -log(1 - y^2). Solves by logarithms, since y may round to 1."""
    y = mp.sqrt(-mp.expm1(-w))
    log_complement = -w - mp.log1p(y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - log_complement, mp.sqrt(w)) / y


def error_function_fits() -> Iterator[Fit]:
    yield over_half_line(
        "ScaledErfc", "(x + 1) exp(x^2) erfc(x)", lambda x: (x + 1) * mp.exp(x * x) * mp.erfc(x)
    )
    yield Fit("InverseErfCentre", "erfinv(y) / y, of w = -log(1 - y^2)", inverse_erf_ratio, 0, 6)
    yield Fit(
        "InverseErfTail",
        "erfinv(y) / (y sqrt(w)), of log(w)",
        lambda v: inverse_erf_ratio(mp.exp(v)) / mp.exp(v / 2),
        1.75,
        6.625,
    )


def bessel_fits(n: int) -> Iterator[Fit]:
    def near(name: str, meaning: str, function: Callable[[Any], Any], end: int) -> Fit:
        """For order 1, the function is odd, and is divided by x."""
        meaning = f"({meaning}) / x" if n else meaning
        return Fit(name, f"{meaning}, of x^2", lambda s: function(s**0.5) / s ** (n / 2), 0, end**2)

    def hankel(x: Any) -> Any:
        """P + iQ of Hankel's expansion."""
        phase = x - (2 * n + 1) * mp.pi / 4
        return mp.hankel1(n, x) * mp.expj(-phase) * mp.sqrt(mp.pi * x / 2)

    yield over_half_line(
        f"ScaledI{n}",
        f"sqrt(x + 1) exp(-x) I{n}(x)" + " (x + 1) / x" * n,
        lambda x: mp.sqrt(x + 1) * mp.exp(-x) * mp.besseli(n, x) * ((x + 1) / x) ** n,
    )
    yield near(f"NearI{n}", f"I{n}(x)", lambda x: mp.besseli(n, x), 2)
    yield near(
        f"NearK{n}",
        "K1(x) - log(x) I1(x) - 1 / x" if n else "K0(x) + log(x) I0(x)",
        lambda x: mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x,
        2,
    )
    yield Fit(
        f"FarK{n}",
        f"sqrt(x) exp(x) K{n}(x), of 1 / x",
        lambda u: mp.exp(1 / u) * mp.besselk(n, 1 / u) / mp.sqrt(u),
        0,
        0.5,
    )
    yield near(f"NearJ{n}", f"J{n}(x)", lambda x: mp.besselj(n, x), 6)
    yield near(
        f"NearY{n}",
        f"Y{n}(x) - 2 / pi log(x) J{n}(x)" + " + 2 / (pi x)" * n,
        lambda x: mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x),
        6,
    )
    yield Fit(f"HankelP{n}", f"P{n}(x), of (6 / x)^2", lambda u: hankel(6 / u**0.5).real, 0, 1)
    yield Fit(
        f"HankelQ{n}",
        f"x Q{n}(x), of (6 / x)^2",
        lambda u: hankel(6 / u**0.5).imag * 6 / u**0.5,
        0,
        1,
    )


def main() -> None:
    print('#pragma once\n\n#include "bellows/torch/ops/series.h"\n')
    print("// Written by scripts/fit_series.py, which says how the coefficients are found.\n")
    print("namespace bellows {\n")
    for fit in (*error_function_fits(), *bessel_fits(0), *bessel_fits(1)):
        numbers = ", ".join(map(repr, coefficients(fit)))
        print(f"inline constexpr double k{fit.name}Terms[] = {{{numbers}}};")
        print(f"/// {fit.meaning}.")
        print(f"inline constexpr Series k{fit.name}{{{fit.low}, {fit.high}, k{fit.name}Terms}};\n")
    print("}  // namespace bellows")


if __name__ == "__main__":
    main()
