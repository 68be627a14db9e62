#pragma once

#include "bellows/backends/cpu/native/convolution/tap_matrices.h"

// Winograd's F(2 x 2, 3 x 3), which computes a tile of four positions with 16 multiplications in
// place of 36. Larger tiles would save more, but round worse than the direct method does.
//
// Its differences can turn an infinity into NaN. So the functions return false if any result is not
// finite, and the caller then uses the direct method.

namespace bellows::cpu::winograd {

/// Whether the windows are 3 x 3 with no gaps, and the work repays the transforms.
bool suits(const Windows& windows, int64_t channels, int64_t filters);

/// The phase's result must be dense.
bool convolve(const Phase& phase, const float* image, const TapMatrices& weight, float* result);

bool weight_gradient(const Convolution& problem, const float* gradient, const float* input,
                     float* result);

}  // namespace bellows::cpu::winograd
