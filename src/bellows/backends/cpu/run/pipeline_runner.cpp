#include "bellows/backends/cpu/run/pipeline_runner.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "bellows/backends/cpu/plan/plan_text.h"
#include "bellows/backends/cpu/plan/routine_splits.h"
#include "bellows/backends/cpu/run/bound_launch.h"
#include "bellows/backends/cpu/run/routines.h"
#include "bellows/support/piece_queue.h"
#include "bellows/support/rounding.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

// Waking a thread takes some microseconds.
constexpr double kCyclesPerThread = 12000;
// About half of a core's second-level cache.
constexpr int64_t kBlockBytes = 256 << 10;
// With fewer rows at a time, a matrix product spends its time moving the weight.
constexpr int64_t kProductBlockRows = 96;
constexpr int64_t kMinProductRowsPerThread = 48;
// Whole vectors, and whole tiles of a product.
constexpr int64_t kRowMultiple = 48;
constexpr int64_t kBytesWorthParallelFinish = 128 << 10;
// The work that is worth a block of its own, so that a thread with time to spare can take it.
constexpr double kCyclesPerBlock = 100000;
constexpr double kMostBlocksPerThread = 8;
// Bounds the memory for the totals of stolen blocks.
constexpr int64_t kStolenBytes = 12 << 20;

double cycles_of(ArrayRef<Launch> launches, Execution& execution) {
  double cycles = 0;
  for (const Launch& launch : launches)
    cycles += launch.cost * static_cast<double>(execution.size(launch.iterations));
  return cycles;
}

int threads_for_cycles(double cycles) {
  if (cycles < 2 * kCyclesPerThread) return 1;
  return static_cast<int>(std::min<double>(cycles / kCyclesPerThread, thread_count()));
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
      const int slot = execution.buffer(access.buffer).scratch_slot;
      if (slot >= 0 && !slot_bytes.empty()) {
        slot_bytes[slot] = std::max(slot_bytes[slot], row_bytes);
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

int64_t choose_block_rows(ArrayRef<Launch> launches, Execution& execution, const Blocking& blocking,
                          int64_t row_bytes) {
  const int64_t per_thread = divide_up(blocking.rows, blocking.threads);
  const double blocks =
      blocking.threads == 1
          ? 1
          : std::clamp(cycles_of(launches, execution) / blocking.threads / kCyclesPerBlock, 1.0,
                       kMostBlocksPerThread);
  int64_t wanted = std::min(std::max<int64_t>(kBlockBytes / row_bytes, 1),
                            divide_up(per_thread, static_cast<int64_t>(blocks)));
  for (const Launch& launch : launches) {
    const int64_t scale = std::max<int64_t>(execution.size(launch.rows) / blocking.rows, 1);
    if (is_plain_product(launch)) wanted = std::max(wanted, divide_up(kProductBlockRows, scale));
  }
  const int64_t even = divide_up(per_thread, divide_up(per_thread, wanted));
  return even > kRowMultiple ? round_up(even, kRowMultiple) : even;
}

// Sets the height of a block and the places of its scratch slots. Returns their bytes.
int64_t lay_out_block(ArrayRef<Launch> launches, int scratch_slots, Execution& execution,
                      Blocking& blocking) {
  // Alone, only a reduction across rows gains from the cache: it walks each block column by column.
  const bool minds_cache = launches.size() > 1 || launches[0].split == Split::Accumulate;
  if (blocking.rows == 0 || (!minds_cache && blocking.threads == 1)) return 0;
  SmallVector<int64_t, 16> slot_bytes(scratch_slots);
  int64_t row_bytes =
      minds_cache ? measure_rows(launches, execution, blocking.rows, slot_bytes) : 1;
  row_bytes = std::accumulate(slot_bytes.begin(), slot_bytes.end(), row_bytes);
  blocking.block_rows = choose_block_rows(launches, execution, blocking, row_bytes);
  int64_t scratch_bytes = 0;
  for (const int64_t bytes : slot_bytes) {
    blocking.slot_offsets.push_back(scratch_bytes);
    // An odd number of cache lines keeps slots from falling into the same sets.
    scratch_bytes += (divide_up(bytes * blocking.block_rows, 64) | 1) * 64;
  }
  return scratch_bytes;
}

/// One run of a pipeline's launches over all its blocks.
class Sweep {
 public:
  Sweep(ArrayRef<Launch> launches, Execution& execution, const Blocking& blocking,
        int64_t scratch_bytes)
      : launches_(launches),
        blocking_(blocking),
        scratch_bytes_(scratch_bytes),
        scratch_(scratch_bytes ? allocate(scratch_bytes * blocking.threads) : nullptr) {
    bound_.reserve(launches.size());
    for (const Launch& launch : launches) {
      totals_bytes_ +=
          bound_.emplace_back(launch, execution, blocking, totals_bytes_).totals_bytes();
    }
  }

  void run() {
    if (blocking_.threads == 1) {
      if (blocking_.rows == 0) start(0);
      for (int64_t index = 0; index * blocking_.block_rows < blocking_.rows; ++index) {
        run_block(0, block_at(0, index));
      }
      return finish({}, 1);
    }
    run_in_parallel();
  }

 private:
  // Threads start on whole vectors where there are rows enough.
  int64_t first_row_of(int thread) const {
    const int64_t grain = blocking_.rows >= 256 * int64_t{blocking_.threads} ? 16 : 1;
    return std::min(blocking_.rows,
                    divide_up(blocking_.rows, grain) * thread / blocking_.threads * grain);
  }

  Block block_at(int owner, int64_t index) const {
    const int64_t last = first_row_of(owner + 1);
    const int64_t begin = std::min(first_row_of(owner) + index * blocking_.block_rows, last);
    return {.owner = owner,
            .is_first = index == 0,
            .begin = begin,
            .end = std::min(begin + blocking_.block_rows, last)};
  }

  void run_in_parallel() {
    const int threads = blocking_.threads;
    int64_t most_rows = 0;
    for (int thread = 0; thread < threads; ++thread) {
      most_rows = std::max(most_rows, first_row_of(thread + 1) - first_row_of(thread));
    }
    const auto blocks_each = static_cast<int>(divide_up(most_rows, blocking_.block_rows));
    const bool can_steal =
        blocks_each > 1 && std::ranges::all_of(bound_, &BoundLaunch::can_be_stolen);
    PieceQueue queue(
        threads, blocks_each,
        can_steal ? static_cast<int>(kStolenBytes / std::max<int64_t>(totals_bytes_, 1)) : 0);
    std::mutex mutex;
    std::vector<Memory> totals;
    std::vector<Block> stolen;
    run_tasks(threads, [&](int thread) {
      bool has_started = false;
      while (const auto piece = queue.take(thread)) {
        Block block = block_at(piece->owner, piece->index);
        if (block.begin == block.end) continue;
        has_started |= block.owner == thread;
        if (block.owner != thread && totals_bytes_ > 0) {
          const std::lock_guard lock(mutex);
          block.totals = static_cast<char*>(totals.emplace_back(allocate(totals_bytes_)).get());
          block.is_first = true;
          stolen.push_back(block);
        }
        run_block(thread, block);
      }
      if (!has_started) start(thread);
    });
    std::ranges::sort(stolen, {}, &Block::begin);
    finish(stolen, totals_bytes_ * threads >= kBytesWorthParallelFinish ? threads : 1);
  }

  void start(int thread) const {
    for (const BoundLaunch& launch : bound_) launch.start(thread);
  }

  void run_block(int thread, Block block) const {
    block.scratch = static_cast<char*>(scratch_.get()) + thread * scratch_bytes_;
    for (size_t i = 0; i < launches_.size(); ++i) {
      thread == 0 ? timed(launches_[i], [&] { bound_[i].run(block); }) : bound_[i].run(block);
    }
  }

  void finish(ArrayRef<Block> stolen, int parts) const {
    if (totals_bytes_ == 0) return;
    run_tasks(parts, [&](int part) {
      for (const BoundLaunch& launch : bound_) launch.finish(part, parts, stolen);
    });
  }

  ArrayRef<Launch> launches_;
  const Blocking& blocking_;
  int64_t scratch_bytes_;
  Memory scratch_;
  SmallVector<BoundLaunch, 1> bound_;
  int64_t totals_bytes_ = 0;
};

void run_blocks(ArrayRef<Launch> launches, int scratch_slots, Execution& execution,
                Blocking blocking) {
  const int64_t scratch_bytes = lay_out_block(launches, scratch_slots, execution, blocking);
  Sweep(launches, execution, blocking, scratch_bytes).run();
}

// As before an update of a buffer that was donated.
bool copies_onto_itself(const Launch& launch, const Execution& execution) {
  return launch.is_copy &&
         execution.data(launch.writes[0].buffer) == execution.data(launch.reads[0].buffer);
}

void run_alone(const Launch& launch, Execution& execution) {
  execution.allocate_for(launch, true);
  if (copies_onto_itself(launch, execution)) return execution.release_after(launch);
  const int64_t rows = execution.size(launch.rows);
  const int wanted =
      launch.split == Split::Whole ? 1 : threads_for_cycles(cycles_of(launch, execution));
  const bool is_by_blocks =
      launch.kind == LaunchKind::Kernel || launch.kind == LaunchKind::ArgSort ||
      (launch.kind == LaunchKind::MatMul && !is_plain_product(launch) && rows >= wanted);
  if (is_by_blocks) {
    const auto threads = static_cast<int>(std::clamp<int64_t>(rows, 1, wanted));
    run_blocks(launch, 0, execution, {rows, rows, threads});
  } else {
    timed(launch, [&] { run_routine(launch, execution); });
  }
  execution.release_after(launch);
}

bool is_worth_blocks(ArrayRef<Launch> launches, Execution& execution, int64_t rows, int threads) {
  // With few rows, some thread would wait for much of the time.
  if (rows == 0 || (rows % threads != 0 && rows < 8 * int64_t{threads})) return false;
  return std::ranges::all_of(launches, [&](const Launch& launch) {
    const int64_t own_rows = execution.size(launch.rows);
    const int64_t needed = launch.split == Split::Accumulate ? 2 : 1;
    return own_rows > 0 &&
           (!is_plain_product(launch) || own_rows >= needed * threads * kMinProductRowsPerThread);
  });
}

}  // namespace

void run_pipeline(const Pipeline& pipeline, Execution& execution) {
  const ArrayRef<Launch> launches = pipeline.launches;
  if (launches.size() > 1) {
    int64_t rows = 0;
    for (const Launch& launch : launches) rows = std::gcd(rows, execution.size(launch.rows));
    const int threads = threads_for_cycles(cycles_of(launches, execution));
    if (is_worth_blocks(launches, execution, rows, threads)) {
      for (const Launch& launch : launches) execution.allocate_for(launch, false);
      run_blocks(launches, pipeline.scratch_slots, execution, {rows, rows, threads});
      for (const Launch& launch : launches) execution.release_after(launch);
      return;
    }
  }
  for (const Launch& launch : launches) run_alone(launch, execution);
}

}  // namespace bellows::cpu
