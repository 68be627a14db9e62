#pragma once

#include <array>
#include <cstdint>

#include "bellows/backends/cpu/native/span.h"
#include "bellows/support/containers.h"

// Which pixels a convolution's windows cover. There are always three axes, the first ones perhaps
// of length 1, and pixels and positions are numbered in row-major order across the batch.

namespace bellows::cpu {

inline constexpr int kAxes = 3;

/// At position p, tap t covers pixel `origin + p * stride + t * dilation`, if there is one.
struct Axis {
  int64_t pixels = 1;
  int64_t positions = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t origin = 0;
};

/// Positions that follow one another along the last axis, and have the same taps inside the image.
struct Run {
  int64_t first;
  int64_t count;
  /// Of the first position: its image, and then its place along each axis.
  std::array<int64_t, 1 + kAxes> place;
  /// The pixel under its first tap, which may be outside.
  int64_t corner;
  std::array<Span, kAxes> taps;
};

struct Windows {
  int64_t batch;
  std::array<Axis, kAxes> axes;

  int64_t positions() const {
    return batch * axes[0].positions * axes[1].positions * axes[2].positions;
  }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  int64_t tap_number(int64_t z, int64_t y, int64_t x) const {
    return (z * axes[1].taps + y) * axes[2].taps + x;
  }
  /// How many pixels a tap lies after the first.
  int64_t tap_offset(int64_t z, int64_t y, int64_t x) const {
    return (z * axes[0].dilation * axes[1].pixels + y * axes[1].dilation) * axes[2].pixels +
           x * axes[2].dilation;
  }

  void for_each_run(Span positions, FunctionRef<void(const Run&)> visit) const;

  /// Calls `visit(tap number, pixel)` for each tap of a run's first position that is inside.
  template <typename Visit>
  void for_each_tap(const Run& run, Visit visit) const {
    for (int64_t z = run.taps[0].begin; z < run.taps[0].end; ++z) {
      for (int64_t y = run.taps[1].begin; y < run.taps[1].end; ++y) {
        for (int64_t x = run.taps[2].begin; x < run.taps[2].end; ++x) {
          visit(tap_number(z, y, x), run.corner + tap_offset(z, y, x));
        }
      }
    }
  }
};

/// Windows whose results go to every n-th pixel of a larger image, and that use some of the taps of
/// a larger window.
struct Phase {
  Windows windows;
  SmallVector<int64_t, 16> taps;
  int64_t first_pixel;
  /// In pixels, for each coordinate of `Run::place`.
  std::array<int64_t, 1 + kAxes> strides;

  int64_t pixel_of(const Run& run) const;
};

/// The windows themselves, with all taps and a dense result.
Phase whole_phase(const Windows& windows);

/// The transpose of a convolution. Pixels that lie a whole number of strides apart are reached by
/// the same taps, so each such set is a convolution of stride 1 over the positions.
void for_each_transposed_phase(const Windows& windows, FunctionRef<void(const Phase&)> visit);

}  // namespace bellows::cpu
