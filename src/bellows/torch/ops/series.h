#pragma once

#include <span>

#include "bellows/ir/graph/expression.h"

namespace bellows {

/// A smooth function on an interval, as a sum of Chebyshev polynomials. Its values are near 1.
struct Series {
  double low;
  double high;
  std::span<const double> terms;

  /// For F32 or F64. Records only the terms that the dtype can notice.
  Value operator()(const Value& x) const;
};

/// For a series of 1 / (x + 4), which covers every x from 0 to infinity.
inline Value over_half_line(const Series& series, const Value& x) { return series(1 / (x + 4)); }

}  // namespace bellows
