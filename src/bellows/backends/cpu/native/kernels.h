#pragma once

#include <cstdint>

#include "bellows/backends/cpu/native/gemm.h"
#include "bellows/ir/rnn.h"

// The inner loops of the native routines, which simd/ builds once for each instruction set.
// Blocking, threads and scratch are left to the callers. No extent is zero.

namespace bellows::cpu {

enum class InstructionSet : unsigned char;

/// Memory that the caller will read next, in equal runs. A product fetches it bit by bit, so that
/// waiting for memory and multiplying overlap.
struct Upcoming {
  const char* data = nullptr;
  int64_t runs = 0;
  int64_t run_bytes = 0;
  int64_t stride_bytes = 0;
};

/// A right operand cut into panels of columns. Within a panel, each row is contiguous.
struct Panels {
  const float* data;
  int64_t columns;
  int64_t row_stride;
  int64_t panel_stride;
  int panel_vectors;  ///< The width of every panel but the last.
  Upcoming upcoming{};
};

/// One row of an image, and the neighbouring taps of a depthwise convolution that slide along it.
struct TapRow {
  const float* pixels;
  int64_t origin;  ///< The pixel under the first tap at the first position. It may be outside.
  int64_t first_tap;
};

inline constexpr int kMostTapsInRow = 7;

/// Neighbouring positions, and the rows that their windows cover, of which there may be none.
struct TapLine {
  const TapRow* rows;  ///< The first has the least origin, and the last the greatest.
  int row_count;
  int taps;  ///< In each row. More than one needs a stride of 1 or 2.
  int64_t stride;
  int64_t pixels;  ///< In each row.
  int64_t positions;
  int64_t channels;
};

/// The scores of a few queries, transposed to [keys, width], so that each query keeps to one lane
/// and a softmax needs no sum across lanes.
struct Strip {
  float* scores;
  int64_t keys;
  int64_t width;  ///< A multiple of the lanes.
  float scale;
  const float* bias;  ///< In the layout of `scores`, or null.
  const float* keep;  ///< Dropout's factors in the layout of `scores`, or null.
  int64_t diagonal;   ///< Query i sees the keys up to `diagonal + i`.
};

/// Dropout's draws for a strip. Query i and key j draw at `position + i * query_step + j`.
struct Draws {
  uint64_t seed;
  uint64_t position;
  uint64_t query_step;
  float rate;
};

/// One sequence before one time step of a kind of RNN.
struct RnnRow {
  int64_t width;
  const float* state;
};

/// The functions of ir/rnn.h over whole rows.
struct RnnKernels {
  void (*forward)(const RnnRow& row, const float* input, const float* hidden, const float* bias,
                  float* trace);
  void (*backward)(const RnnRow& row, const float* trace, float* carried, float* gradients);
};

/// The 16 places of a 4 x 4 patch, or the 4 of a 2 x 2 tile, each a run of channels.
template <typename Element, int Count>
struct Places {
  Element* at[Count];
};

/// The linear maps of Winograd's F(2 x 2, 3 x 3). In its domain, a value has 16 components that lie
/// `stride` apart. Each function maps `count` neighbouring channels.
struct WinogradKernels {
  void (*from_patch)(const Places<const float, 16>& pixels, int64_t count, float* components,
                     int64_t stride);
  /// The nine taps lie `tap_stride` apart.
  void (*from_taps)(const float* taps, int64_t tap_stride, int64_t count, float* components,
                    int64_t stride);
  /// Returns whether all results are finite.
  bool (*to_tile)(const float* components, int64_t stride, int64_t count,
                  const Places<float, 4>& pixels);
  /// The transposes of `to_tile` and `from_taps`, for the gradient of a weight.
  void (*from_tile)(const Places<const float, 4>& pixels, int64_t count, float* components,
                    int64_t stride);
  bool (*to_taps)(const float* components, int64_t stride, int64_t count, float* taps,
                  int64_t tap_stride);
};

struct Kernels {
  int lanes;
  int panel_vectors;  ///< The most that `multiply_panels` takes.

  /// Copies to rows that are contiguous.
  void (*copy)(const StoredMatrix& source, float* target, int64_t row_stride);

  /// Copies contiguous rows into panels of `width` columns, which lie `panel_stride` apart.
  void (*copy_to_panels)(const StoredMatrix& source, int64_t width, int64_t panel_stride,
                         float* target);

  /// Multiplies each row by its factor, in place.
  void (*scale_rows)(float* data, int64_t rows, int64_t columns, int64_t row_stride,
                     const float* factors);

  /// Sums outer products. `left` may have any strides.
  void (*multiply_panels)(const Matrix& left, const Panels& right, const Target& target);

  /// Takes dot products of the contiguous rows of `left` and the contiguous columns of `right`.
  /// Walks `left` once, so `right` should be the smaller.
  void (*multiply_dots)(const StoredMatrix& left, const Matrix& right, const Target& target,
                        int64_t target_column_stride);

  /// For each position and channel, sums over the taps. `factors` is [taps, channels].
  void (*sum_taps)(const TapLine& line, const float* factors, float* target, int64_t target_stride);

  /// For each tap and channel, adds the sum over the positions. `factors` is [positions, channels].
  void (*add_products)(const TapLine& line, const float* factors, float* totals);

  void (*draw_dropout)(const Draws& draws, int64_t keys, int64_t width, float* keep);

  /// Turns scores into weights that have yet to be multiplied by their query's normalizer.
  void (*softmax)(const Strip& strip, float* normalizers);

  /// Turns scores into weights, and the weights' gradients into those of the unscaled scores.
  void (*softmax_backward)(const Strip& strip, float* gradients);

  /// `softmax` for one query whose scores are contiguous. Returns the normalizer.
  float (*softmax_row)(float* scores, int64_t keys, float scale, const float* bias);

  RnnKernels (*rnn)(RnnMode mode);

  WinogradKernels winograd;
};

/// Those of `instruction_set()`.
const Kernels& kernels();

/// Lets one process test several instruction sets. No routine may be running, and operands that
/// were packed before are void.
void use_kernels_of(InstructionSet set);

}  // namespace bellows::cpu
