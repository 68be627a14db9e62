#include "bellows/backends/cpu/run/blocking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bellows/backends/cpu/plan/routine_splits.h"
#include "bellows/backends/cpu/run/routines.h"
#include "bellows/support/rounding.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

// Waking a thread takes some microseconds.
constexpr double kCyclesPerThread = 12000;
// About half of a core's second-level cache.
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kCachedWeightElements = kBlockBytes / sizeof(float);
// With fewer rows at a time, a matrix product spends its time moving the weight.
constexpr int64_t kProductBlockRows = 96;
constexpr int64_t kLeastProductRows = 24;
// Whole vectors, and whole tiles of a product.
constexpr int64_t kRowMultiple = 48;
// Threads that split an inner loop keep to cache lines of their own.
constexpr int64_t kLeastInnerRows = 16;
// The work that is worth a block of its own, so that a thread with time to spare can take it.
constexpr double kCyclesPerBlock = 100000;
constexpr double kMostBlocksPerThread = 8;
// Up to here, each thread has a private copy of every gradient.
constexpr int kFewThreads = 4;
constexpr int64_t kLeastStagedElements = 16 << 10;
// Bounds the scratch and the staged blocks of all threads together.
constexpr int64_t kRoundBytes = 24 << 20;

// What launches lose when their buffers pass through memory, and not from cache to cache. It is a
// quarter for two threads, and grows as more of them share the memory.
double cost_of_memory(int64_t threads) { return 1 + std::sqrt(static_cast<double>(threads)) / 6; }

double cycles_of(ArrayRef<Launch> launches, Execution& execution) {
  double cycles = 0;
  for (const Launch& launch : launches)
    cycles += launch.cost * static_cast<double>(execution.size(launch.iterations));
  return cycles;
}

int64_t threads_for_cycles(double cycles) {
  if (cycles < 2 * kCyclesPerThread) return 1;
  return static_cast<int64_t>(std::min<double>(cycles / kCyclesPerThread, thread_count()));
}

/// The matrix that all rows of a plain product meet, or add to.
struct Weight {
  int64_t rows;
  int64_t columns;
};

Weight weight_of(const Launch& product, Execution& execution) {
  const auto& shape = product.split == Split::Accumulate ? product.shape : product.views[1].shape;
  return {execution.size(shape[0]), execution.size(shape[1])};
}

bool meets_weight(const Launch& launch) {
  return is_plain_product(launch) && !launch.splits_columns;
}

/// The most threads that a launch can keep busy when it runs in blocks.
int64_t thread_limit(const Launch& launch, Execution& execution) {
  const int64_t rows = execution.size(launch.rows);
  if (meets_weight(launch)) return rows / kLeastProductRows;
  if (launch.splits_inner_loop) return rows / kLeastInnerRows;
  if (launch.split != Split::Accumulate) return rows;
  // Each thread clears a private result, which is then added to the others.
  const int64_t elements = execution.size(execution.buffer(launch.writes[0].buffer).elements);
  return std::min(rows, execution.size(launch.iterations) / std::max<int64_t>(2 * elements, 1));
}

int64_t rows_for_each(const Launch& launch, Execution& execution, const Blocking& blocking) {
  return std::max<int64_t>(execution.size(launch.rows) / blocking.rows, 1);
}

// The bytes of one of the pipeline's rows in its widest launch, and in each scratch slot.
int64_t measure_rows(ArrayRef<Launch> launches, Execution& execution, int64_t rows,
                     SmallVector<int64_t, 16>& slot_bytes) {
  int64_t widest = 1;
  for (const Launch& launch : launches) {
    int64_t bytes = 0;
    const auto add = [&](const Access& access) {
      if (!access.by_rows) return;
      const int64_t row_bytes = execution.bytes(access.buffer) / rows;
      if (execution.is_in_scratch(access.buffer)) {
        int64_t& slot = slot_bytes[execution.buffer(access.buffer).scratch_slot];
        slot = std::max(slot, row_bytes);
      } else {
        bytes += row_bytes;
      }
    };
    std::ranges::for_each(launch.reads, add);
    std::ranges::for_each(launch.writes, add);
    widest = std::max(widest, bytes);
  }
  return widest;
}

/// The pipeline's rows that give each of its products at least `product_rows`.
int64_t rows_for_products(ArrayRef<Launch> launches, Execution& execution, const Blocking& blocking,
                          int64_t product_rows) {
  int64_t rows = 1;
  for (const Launch& launch : launches) {
    if (!meets_weight(launch)) continue;
    rows = std::max(rows, divide_up(product_rows, rows_for_each(launch, execution, blocking)));
  }
  return rows;
}

int64_t choose_block_rows(ArrayRef<Launch> launches, Execution& execution, const Blocking& blocking,
                          int64_t row_bytes) {
  const int64_t per_thread = divide_up(blocking.rows, blocking.threads);
  const double blocks =
      blocking.threads == 1
          ? 1
          : std::clamp(cycles_of(launches, execution) / blocking.threads / kCyclesPerBlock, 1.0,
                       kMostBlocksPerThread);
  const int64_t fitting =
      std::min(kBlockBytes / row_bytes, divide_up(per_thread, static_cast<int64_t>(blocks)));
  const int64_t wanted =
      std::max(fitting, rows_for_products(launches, execution, blocking, kProductBlockRows));
  const int64_t even = divide_up(per_thread, divide_up(per_thread, wanted));
  return even > kRowMultiple ? round_up(even, kRowMultiple) : even;
}

int64_t staged_row_bytes(ArrayRef<Launch> launches, Execution& execution,
                         const Blocking& blocking) {
  int64_t floats = 0;
  for (const Launch& launch : launches) {
    if (!is_staged(launch, execution, blocking.threads)) continue;
    const Weight weight = weight_of(launch, execution);
    floats += (weight.rows + weight.columns) * rows_for_each(launch, execution, blocking);
  }
  return floats * int64_t{sizeof(float)};
}

// Blocks shrink first, and then threads are left out.
void fit_round(ArrayRef<Launch> launches, Execution& execution, int64_t row_bytes,
               Blocking& blocking) {
  const int64_t rows = kRoundBytes / row_bytes;
  const int64_t least = rows_for_products(launches, execution, blocking, kLeastProductRows);
  blocking.threads =
      static_cast<int>(std::clamp<int64_t>(rows / least, kFewThreads + 1, blocking.threads));
  const int64_t most = std::max(least, rows / blocking.threads);
  const int64_t per_thread = divide_up(blocking.rows, blocking.threads);
  blocking.block_rows =
      divide_up(per_thread, divide_up(per_thread, std::min(most, blocking.block_rows)));
}

}  // namespace

bool must_run_alone(const Launch& launch, Execution& execution) {
  const int64_t rows = execution.size(launch.rows);
  if (launch.splits_columns) return execution.size(launch.shape[0]) > kProductBlockRows;
  if (!meets_weight(launch)) return false;
  if (tile_kernel_for(launch, execution)) return true;
  const auto [height, width] = weight_of(launch, execution);
  const int64_t threads = std::min<int64_t>(2, threads_wanted_by(launch, execution));
  const int64_t least = launch.split == Split::Accumulate ? kProductBlockRows : kRowMultiple;
  return rows < threads * least ||
         (height * width > kCachedWeightElements && rows * (height + width) < 2 * height * width);
}

int threads_wanted_by(const Launch& launch, Execution& execution) {
  return launch.split == Split::Whole
             ? 1
             : static_cast<int>(threads_for_cycles(cycles_of(launch, execution)));
}

Blocking share_rows_of(const Launch& launch, Execution& execution) {
  const int64_t rows = execution.size(launch.rows);
  const int wanted = threads_wanted_by(launch, execution);
  if (wanted == 1) return {rows, rows, 1};
  return {rows, rows,
          static_cast<int>(std::clamp<int64_t>(thread_limit(launch, execution), 1, wanted))};
}

std::optional<Blocking> share_rows(ArrayRef<Launch> launches, Execution& execution) {
  const double cycles = cycles_of(launches, execution);
  int64_t rows = 0;
  int64_t threads = threads_for_cycles(cycles);
  double in_turn = 0;
  for (const Launch& launch : launches) {
    const int64_t own_rows = execution.size(launch.rows);
    if (own_rows == 0) return std::nullopt;
    rows = std::gcd(rows, own_rows);
    const int64_t limit = std::max<int64_t>(thread_limit(launch, execution), 1);
    const int64_t wanted = threads_wanted_by(launch, execution);
    if (meets_weight(launch) || launch.splits_inner_loop || wanted > limit)
      threads = std::min(threads, limit);
    const int64_t alone = is_plain_product(launch) ? wanted : std::min(wanted, limit);
    in_turn += cost_of_memory(std::max<int64_t>(alone, 2)) * cycles_of(launch, execution) /
               static_cast<double>(alone);
    if (alone > 1) in_turn += kCyclesPerThread;
  }
  const int64_t per_thread = divide_up(rows, threads);
  const double together = cycles * static_cast<double>(per_thread) / static_cast<double>(rows);
  if (together > in_turn) return std::nullopt;
  return Blocking{rows, rows, static_cast<int>(divide_up(rows, per_thread))};
}

void lay_out_blocks(ArrayRef<Launch> launches, int scratch_slots, Execution& execution,
                    Blocking& blocking) {
  // Alone, only a reduction across rows gains from the cache: it walks each block column by column.
  const bool minds_cache = launches.size() > 1 || launches[0].split == Split::Accumulate;
  if (blocking.rows == 0 ||
      (!minds_cache && (blocking.threads == 1 || launches[0].splits_inner_loop)))
    return;
  SmallVector<int64_t, 16> slot_bytes(scratch_slots);
  const int64_t whole_bytes =
      minds_cache ? measure_rows(launches, execution, blocking.rows, slot_bytes) : 1;
  const int64_t scratch_bytes = std::accumulate(slot_bytes.begin(), slot_bytes.end(), int64_t{0});
  blocking.block_rows =
      choose_block_rows(launches, execution, blocking, whole_bytes + scratch_bytes);
  if (const int64_t staged_bytes = staged_row_bytes(launches, execution, blocking)) {
    blocking.runs_in_rounds = true;
    fit_round(launches, execution, staged_bytes + scratch_bytes, blocking);
  }
  for (const int64_t bytes : slot_bytes) {
    blocking.slot_offsets.push_back(blocking.scratch_bytes);
    // An odd number of cache lines keeps slots from falling into the same sets.
    blocking.scratch_bytes += (divide_up(bytes * blocking.block_rows, 64) | 1) * 64;
  }
}

bool is_staged(const Launch& launch, Execution& execution, int threads) {
  if (threads <= kFewThreads || !is_plain_product(launch) || launch.split != Split::Accumulate)
    return false;
  const Weight weight = weight_of(launch, execution);
  return weight.rows * weight.columns > kLeastStagedElements;
}

}  // namespace bellows::cpu
