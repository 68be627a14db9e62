#pragma once

#include "bellows/ir/graph/expression.h"

// Functions of complex numbers whose parts are F32 or F64, with eager's special values. For the
// arithmetic those are what its plain formulas give, and for the rest what C's library does.

namespace bellows {

struct Complex {
  Value real;
  Value imaginary;
};

inline Complex operator+(const Complex& a, const Complex& b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}

inline Complex operator*(const Complex& a, const Complex& b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

Complex operator/(const Complex& a, const Complex& b);

inline Complex negated(const Complex& z) { return {-z.real, -z.imaginary}; }
inline Complex conjugate(const Complex& z) { return {z.real, -z.imaginary}; }
inline Complex one_like(const Complex& z) { return {like(1, z.real), like(0, z.real)}; }
inline Complex inverse(const Complex& z) { return one_like(z) / z; }
inline Value is_nonzero(const Complex& z) { return ne(z.real, 0) | ne(z.imaginary, 0); }
inline Value phase(const Complex& z) { return atan2(z.imaginary, z.real); }

/// Overflows and underflows only where the result does.
Value magnitude(const Complex& z);
Complex direction(const Complex& z);
Complex square_root(const Complex& z);
Complex exponential(const Complex& z);
Complex exponential_minus_one(const Complex& z);
Complex logarithm(const Complex& z);
Complex power(const Complex& base, const Complex& exponent);

}  // namespace bellows
