#include "bellows/backends/cpu/native/convolution/tap_matrices.h"

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {

TapMatrices::TapMatrices(const Convolution& problem, const ConvolutionWeight& weight,
                         bool is_transposed)
    : first_{weight.data,     weight.dtype,          problem.channels,
             problem.filters, weight.channel_stride, weight.filter_stride},
      taps_(problem.windows.taps()),
      tap_stride_(weight.tap_stride),
      cache_(weight.cache) {
  if (is_transposed) first_ = transposed(first_);
}

// Each copy runs along whichever dimension is contiguous, so that it can use whole vectors.
void TapMatrices::read(Span rows, Span columns, int64_t width, float* block) const {
  const auto copy = kernels().copy;
  const StoredMatrix part =
      columns_of(rows_of(first_, rows.begin, rows.size()), columns.begin, columns.size());
  if (taps_ == 1 || tap_stride_ != 1) {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      copy(shifted(part, tap * tap_stride_), block + tap * width, taps_ * width);
    }
    return;
  }
  const int64_t together = part.row_stride == taps_ ? part.rows : 1;
  for (int64_t row = 0; row < part.rows; row += together) {
    StoredMatrix by_tap = rows_of(part, row, together);
    by_tap.rows *= taps_;
    by_tap.row_stride = 1;
    copy(by_tap, block + row * taps_ * width, width);
  }
}

std::shared_ptr<const void> TapMatrices::prepare(
    ArrayRef<int64_t> form, int64_t floats, FunctionRef<void(const Block&, float*)> write) const {
  constexpr int64_t kBlockRows = 32;
  SmallVector<int64_t, 16> whole_form(form);
  whole_form.append({first_.row_stride, first_.column_stride});
  return prepare_weight(cache_, whole_form, floats, [&](float* prepared) {
    const int64_t width = panel_width(columns());
    const int64_t down = divide_up(depth(), kBlockRows);
    const int64_t across = divide_up(columns(), width);
    const bool goes_down = first_.row_stride < first_.column_stride;
    const int threads = threads_for_multiplications(16 * static_cast<double>(floats));
    run_tasks(threads, [&](int thread) {
      const Scratch<float> block(kBlockRows * taps_ * width);
      for (int64_t i = down * across * thread / threads; i < down * across * (thread + 1) / threads;
           ++i) {
        const int64_t row = (goes_down ? i % down : i / across) * kBlockRows;
        const int64_t column = (goes_down ? i / down : i % across) * width;
        const Span rows{row, std::min(row + kBlockRows, depth())};
        const Span panel{column, std::min(column + width, columns())};
        read(rows, panel, width, block.data());
        write({block.data(), rows, panel, width}, prepared);
      }
    });
  });
}

}  // namespace bellows::cpu
