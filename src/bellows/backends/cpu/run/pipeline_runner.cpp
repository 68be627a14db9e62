#include "bellows/backends/cpu/run/pipeline_runner.h"

#include <algorithm>
#include <mutex>

#include "bellows/backends/cpu/plan/plan_text.h"
#include "bellows/backends/cpu/plan/routine_splits.h"
#include "bellows/backends/cpu/run/bound_launch.h"
#include "bellows/backends/cpu/run/routines.h"
#include "bellows/support/piece_queue.h"
#include "bellows/support/rounding.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

constexpr int64_t kBytesWorthParallelFinish = 128 << 10;
// Bounds the memory for the totals of stolen blocks.
constexpr int64_t kStolenBytes = 12 << 20;
// Bounds the weights that are packed for one sweep.
constexpr int64_t kPackedBytes = 32 << 20;

/// One run of a pipeline's launches over all its blocks.
class Sweep {
 public:
  Sweep(ArrayRef<Launch> launches, Execution& execution, const Blocking& blocking)
      : launches_(launches),
        blocking_(blocking),
        scratch_(blocking.scratch_bytes ? allocate(blocking.scratch_bytes * blocking.threads)
                                        : nullptr) {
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
    blocking_.runs_in_rounds ? run_in_rounds() : run_in_parallel();
  }

 private:
  // Threads start on whole vectors where there are rows enough.
  int64_t first_row_of(int thread) const {
    const int64_t grain =
        blocking_.rows >= 256 * int64_t{blocking_.threads} || launches_[0].splits_inner_loop ? 16
                                                                                             : 1;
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

  // A round has one run of rows, so that only the last can be short.
  void run_in_rounds() {
    const int threads = blocking_.threads;
    const int64_t round_rows = threads * blocking_.block_rows;
    for (int64_t first = 0; first < blocking_.rows; first += round_rows) {
      const int64_t rows = std::min(round_rows, blocking_.rows - first);
      run_tasks(threads, [&](int thread) {
        const int64_t place = rows * thread / threads;
        run_block(thread, {.owner = thread,
                           .is_first = first == 0,
                           .begin = first + place,
                           .end = first + rows * (thread + 1) / threads,
                           .place_in_round = place});
      });
      const bool is_last = first + rows == blocking_.rows;
      const int parts = thread_count();
      run_tasks(parts, [&](int part) {
        for (const BoundLaunch& launch : bound_) {
          launch.finish_round(rows, first == 0, part, parts);
          if (is_last) launch.finish(part, parts, {});
        }
      });
    }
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
    block.scratch = static_cast<char*>(scratch_.get()) + thread * blocking_.scratch_bytes;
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
  Memory scratch_;
  SmallVector<BoundLaunch, 1> bound_;
  int64_t totals_bytes_ = 0;
};

void run_blocks(ArrayRef<Launch> launches, int scratch_slots, Execution& execution,
                Blocking blocking) {
  lay_out_blocks(launches, scratch_slots, execution, blocking);
  Sweep(launches, execution, blocking).run();
}

// As before an update of a buffer that was donated.
bool copies_onto_itself(const Launch& launch, const Execution& execution) {
  return launch.is_copy &&
         execution.data(launch.writes[0].buffer) == execution.data(launch.reads[0].buffer);
}

void run_alone(const Launch& launch, Execution& execution) {
  execution.allocate_for(launch);
  if (copies_onto_itself(launch, execution)) return execution.release_after(launch);
  const bool has_batch_for_all =
      launch.kind == LaunchKind::MatMul && !is_plain_product(launch) &&
      execution.size(launch.rows) >= threads_wanted_by(launch, execution);
  if (launch.kind == LaunchKind::Kernel || launch.kind == LaunchKind::ArgSort ||
      has_batch_for_all) {
    run_blocks(launch, 0, execution, share_rows_of(launch, execution));
  } else {
    timed(launch, [&] { run_routine(launch, execution); });
  }
  execution.release_after(launch);
}

/// Runs all of a pipeline, or a stretch of it. What passes to another stretch needs a whole buffer.
void run_stretch(ArrayRef<Launch> launches, int scratch_slots, Execution& execution) {
  const auto blocking = launches.size() > 1 ? share_rows(launches, execution) : std::nullopt;
  if (!blocking) {
    for (const Launch& launch : launches) run_alone(launch, execution);
    return;
  }
  SmallVector<int, 32> dying;
  for (const Launch& launch : launches) dying.append(launch.releases);
  std::ranges::sort(dying);
  for (const Launch& launch : launches) execution.allocate_for(launch, dying);
  run_blocks(launches, scratch_slots, execution, *blocking);
  for (const Launch& launch : launches) execution.release_after(launch);
}

int64_t packed_bytes(const Launch& launch, Execution& execution) {
  if (!packs_weight(launch)) return 0;
  const auto& shape = launch.views[1].shape;
  return execution.size(shape[0]) * execution.size(shape[1]) * int64_t{sizeof(float)};
}

}  // namespace

// The plan was made for the first sizes, so the pipeline is cut wherever the present ones ask.
void run_pipeline(const Pipeline& pipeline, Execution& execution) {
  const ArrayRef<Launch> launches = pipeline.launches;
  if (launches.size() == 1) return run_alone(launches[0], execution);
  size_t begin = 0;
  int64_t packed = 0;
  const auto run_until = [&](size_t end) {
    run_stretch(launches.slice(begin, end - begin), pipeline.scratch_slots, execution);
    begin = end;
    packed = 0;
  };
  for (size_t i = 0; i < launches.size(); ++i) {
    const int64_t bytes = packed_bytes(launches[i], execution);
    const bool is_apart = must_run_alone(launches[i], execution) || bytes > kPackedBytes;
    if (is_apart || packed + bytes > kPackedBytes) run_until(i);
    packed += bytes;
    if (is_apart) run_until(i + 1);
  }
  run_until(launches.size());
}

}  // namespace bellows::cpu
