"""Derives the coefficients in src/bellows/backends/cpu/codegen/double_math.cpp."""

from collections.abc import Callable
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]


def fit(name: str, low: float, high: float, count: int, target: Callable[[Any], Any]) -> None:
    """Prints the polynomial that meets the target at Chebyshev's points, lowest power first."""
    tiny = mp.mpf(1e-20)  # The targets divide by their argument.
    terms, error = mp.chebyfit(
        lambda x: target(x if abs(x) > tiny else tiny), [low, high], count, error=True
    )
    print(f"// Off by at most {float(error):.1e}.")
    print(f"constexpr double {name}[] = {{{', '.join(str(float(c)) for c in terms[::-1])}}};")


def fit_even(name: str, limit: float, count: int, target: Callable[[Any], Any]) -> None:
    """The same for an even function, as a polynomial in the square."""
    fit(name, 0, limit**2, count, lambda square: target(mp.sqrt(square)))


def scaled_erfc(t: Any) -> Any:
    x = (1 + 2 * t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x)


def main() -> None:
    mp.dps = 150
    fit("kExp", -0.3467, 0.3467, 10, lambda x: (mp.expm1(x) - x - x**2 / 2) / x**3)
    fit_even("kAtanh", 0.1716, 8, lambda x: 2 * (mp.atanh(x) - x - x**3 / 3) / x**5)
    fit_even("kSin", 0.786, 6, lambda x: (mp.sin(x) - x + x**3 / 6) / x**5)
    fit_even("kCos", 0.786, 6, lambda x: (mp.cos(x) - 1 + x**2 / 2) / x**4)
    fit_even("kAtan", 0.25, 9, lambda x: (mp.atan(x) - x) / x**3)
    fit_even("kErfNear", 1, 12, lambda x: (mp.erf(x) - 2 / mp.sqrt(mp.pi) * x) / x**3)
    fit("kErfFar", 0, 0.625, 17, scaled_erfc)


if __name__ == "__main__":
    main()
