#pragma once

#include "bellows/loops/nest.h"

namespace bellows::cpu {

/// A nest whose loops have their final form, and whose numbers are still Extents.
struct VectorNest {
  Nest nest;
  int split_loop = -1;
  int vector_loop = -1;
  int lanes = 1;
};

/// Merges loops that walk memory as one, picks the loop to vectorize and the loop to share among
/// threads, and unrolls short inner loops where vectors would be left mostly empty.
VectorNest vectorize(Nest nest, Extents& extents);

}  // namespace bellows::cpu
