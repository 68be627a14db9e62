#include "bellows/backends/cpu/native/convolution/windows.h"

#include <algorithm>
#include <numeric>

#include "bellows/support/rounding.h"

namespace bellows::cpu {
namespace {

Span taps_inside(const Axis& axis, int64_t position) {
  const int64_t first = axis.origin + position * axis.stride;
  const auto taps_before = [&](int64_t pixel) -> int64_t {
    if (pixel <= first) return 0;
    const bool is_beyond = pixel > first + (axis.taps - 1) * axis.dilation;
    return is_beyond ? axis.taps : divide_up(pixel - first, axis.dilation);
  };
  return {taps_before(0), taps_before(axis.pixels)};
}

std::array<int64_t, 1 + kAxes> dense_strides(const Windows& windows, int64_t Axis::* length) {
  std::array<int64_t, 1 + kAxes> strides{};
  strides[kAxes] = 1;
  for (int i = kAxes - 1; i >= 0; --i) strides[i] = strides[i + 1] * windows.axes[i].*length;
  return strides;
}

/// One axis of a phase. Its taps run backwards, so that the pixels they cover ascend.
struct TransposedAxis {
  Axis axis;
  SmallVector<int64_t, 8> taps;
};

TransposedAxis transposed(const Axis& forward, int64_t first_pixel) {
  TransposedAxis result;
  for (int64_t tap = forward.taps - 1; tap >= 0; --tap) {
    const int64_t distance = first_pixel - forward.origin - tap * forward.dilation;
    if (distance % forward.stride != 0) continue;
    if (result.taps.empty()) result.axis.origin = distance / forward.stride;
    result.taps.push_back(tap);
  }
  result.axis.pixels = forward.positions;
  result.axis.positions = divide_up(forward.pixels - first_pixel, forward.stride);
  result.axis.taps = count_of(result.taps);
  result.axis.dilation = forward.dilation / std::gcd(forward.stride, forward.dilation);
  return result;
}

Phase transposed_phase(const Windows& windows, const std::array<int64_t, kAxes>& first) {
  Phase phase{.windows = {windows.batch}, .strides = dense_strides(windows, &Axis::pixels)};
  std::array<TransposedAxis, kAxes> axes;
  for (int i = 0; i < kAxes; ++i) {
    axes[i] = transposed(windows.axes[i], first[i]);
    phase.windows.axes[i] = axes[i].axis;
    phase.first_pixel += first[i] * phase.strides[1 + i];
    phase.strides[1 + i] *= windows.axes[i].stride;
  }
  for (const int64_t z : axes[0].taps) {
    for (const int64_t y : axes[1].taps) {
      for (const int64_t x : axes[2].taps) phase.taps.push_back(windows.tap_number(z, y, x));
    }
  }
  return phase;
}

}  // namespace

void Windows::for_each_run(Span positions, FunctionRef<void(const Run&)> visit) const {
  const Axis& last = axes[kAxes - 1];
  const int64_t room = last.pixels - last.origin - (last.taps - 1) * last.dilation;
  const int64_t end_of_whole = std::min(divide_up(room, last.stride), last.positions);
  Run run{.first = positions.begin};
  run.place[0] = positions.begin;
  for (int i = kAxes - 1; i >= 0; --i) {
    run.place[1 + i] = run.place[0] % axes[i].positions;
    run.place[0] /= axes[i].positions;
  }
  while (run.first < positions.end) {
    run.corner = run.place[0];
    for (int i = 0; i < kAxes; ++i) {
      run.corner = run.corner * axes[i].pixels + axes[i].origin + run.place[1 + i] * axes[i].stride;
      run.taps[i] = taps_inside(axes[i], run.place[1 + i]);
    }
    const bool is_whole = run.taps.back().end - run.taps.back().begin == last.taps;
    const int64_t alike = is_whole ? std::max<int64_t>(end_of_whole - run.place.back(), 1) : 1;
    run.count = std::min(alike, positions.end - run.first);
    visit(run);
    run.first += run.count;
    run.place.back() += run.count;
    for (int i = kAxes; i > 0 && run.place[i] == axes[i - 1].positions; --i) {
      run.place[i] = 0;
      ++run.place[i - 1];
    }
  }
}

int64_t Phase::pixel_of(const Run& run) const {
  return std::inner_product(strides.begin(), strides.end(), run.place.begin(), first_pixel);
}

Phase whole_phase(const Windows& windows) {
  Phase phase{.windows = windows, .strides = dense_strides(windows, &Axis::positions)};
  phase.taps.resize(windows.taps());
  std::iota(phase.taps.begin(), phase.taps.end(), 0);
  return phase;
}

void for_each_transposed_phase(const Windows& windows, FunctionRef<void(const Phase&)> visit) {
  const auto phases = [&](int i) {
    return std::min(windows.axes[i].stride, windows.axes[i].pixels);
  };
  for (int64_t z = 0; z < phases(0); ++z) {
    for (int64_t y = 0; y < phases(1); ++y) {
      for (int64_t x = 0; x < phases(2); ++x) visit(transposed_phase(windows, {z, y, x}));
    }
  }
}

}  // namespace bellows::cpu
