#include "bellows/backends/cpu/run/bound_launch.h"

#include "bellows/backends/cpu/native/partials.h"
#include "bellows/support/rounding.h"

namespace bellows::cpu {

BoundLaunch::BoundLaunch(const Launch& launch, Execution& execution, const Blocking& blocking,
                         int64_t totals_offset)
    : launch_(launch),
      scale_(blocking.rows == 0 ? 0 : execution.size(launch.rows) / blocking.rows),
      threads_(blocking.threads),
      totals_offset_(totals_offset) {
  const auto bind = [&](const Access& access) {
    const int slot = execution.buffer(access.buffer).scratch_slot;
    if (!execution.is_in_scratch(access.buffer)) {
      pointers_.push_back({execution.data(access.buffer), 0, 0});
    } else {
      pointers_.push_back(
          {nullptr, blocking.slot_offsets[slot], execution.bytes(access.buffer) / blocking.rows});
    }
  };
  bind(launch.writes[0]);
  for (const Access& read : launch.reads) bind(read);
  for (size_t i = 0; i < launch.views.size(); ++i) {
    const DType dtype = execution.buffer(launch.views[i].buffer).dtype;
    pointers_[i + 1].offset += execution.size(launch.views[i].offset) * byte_size(dtype);
  }
  result_elements_ = execution.size(execution.buffer(launch.writes[0].buffer).elements);
  result_dtype_ = execution.buffer(launch.writes[0].buffer).dtype;
  is_skipped_ = result_elements_ == 0;

  if (launch.kind == LaunchKind::MatMul) {
    product_.emplace(launch, execution, blocking);
    if (launch.split == Split::Accumulate && !product_->is_staged())
      bind_partials(DType::F32, true);
  } else if (launch.kind == LaunchKind::ArgSort) {
    const auto attrs = execution.program.instructions[launch.instruction].attrs.as<ArgSortAttrs>();
    sorting_ = {execution.size(launch.views[0].shape.back()), execution.size(launch.shape.back()),
                attrs.is_descending, attrs.only_last};
    partial_dtype_ = execution.buffer(launch.reads[0].buffer).dtype;
  } else {
    const KernelPlan& kernel = execution.plan.kernels[launch.kernel];
    function_ = kernel.function;
    combiner_ = kernel.combiner;
    for (const KernelArgument number : launch.numbers)
      numbers_.push_back(execution.value_of(number));
    // Loads are hoisted out of loops, so a kernel with nothing to do must not start.
    is_skipped_ |= kernel.sink != Sink::Reduce && execution.size(launch.iterations) == 0;
    is_skipped_ |= launch.is_copy && pointers_[0].base == pointers_[1].base &&
                   pointers_[0].offset == pointers_[1].offset;
    starts_empty_ = kernel.sink != Sink::Scatter;
    if (launch.split == Split::Accumulate) {
      bind_partials(kernel.accumulator, kernel.accumulator == result_dtype_);
    }
  }
}

void BoundLaunch::bind_partials(DType dtype, bool first_is_result) {
  constexpr int64_t kCacheLine = 128;
  partial_dtype_ = dtype;
  first_is_result_ = first_is_result;
  partial_stride_ = round_up(result_elements_ * byte_size(dtype), kCacheLine);
  if (const int count = threads_ - (first_is_result ? 1 : 0))
    partials_ = allocate(count * partial_stride_);
}

char* BoundLaunch::partial(int thread) const {
  if (first_is_result_ && thread-- == 0) return pointers_[0].base;
  return static_cast<char*>(partials_.get()) + thread * partial_stride_;
}

char* BoundLaunch::partial(const Block& block) const {
  return block.totals ? block.totals + totals_offset_ : partial(block.owner);
}

void BoundLaunch::clear(char* partial) const {
  if (!starts_empty_ && partial == pointers_[0].base) return;
  fill_with_identity(partial, result_elements_, partial_dtype_, combiner_);
}

void BoundLaunch::start(int thread) const {
  if (has_partials()) clear(partial(thread));
}

void BoundLaunch::run(const Block& block) const {
  const int64_t begin = block.begin * scale_;
  const int64_t end = block.end * scale_;
  const bool overwrites = launch_.kind == LaunchKind::MatMul && begin < end;
  if (block.is_first && has_partials() && !overwrites) clear(partial(block));
  if (is_skipped_ || begin == end) return;
  if (launch_.kind == LaunchKind::MatMul) {
    run_product(block, {begin, end});
  } else if (launch_.kind == LaunchKind::ArgSort) {
    arg_sort(pointers_[1].at(block) + begin * sorting_.length * byte_size(partial_dtype_),
             partial_dtype_, end - begin, sorting_,
             reinterpret_cast<int64_t*>(pointers_[0].at(block)) + begin * sorting_.kept);
  } else {
    SmallVector<void*, 16> buffers;
    for (const Pointer& pointer : pointers_) buffers.push_back(pointer.at(block));
    if (launch_.split == Split::Accumulate) buffers[0] = partial(block);
    function_(buffers.data(), numbers_.data(), begin, end);
  }
}

void BoundLaunch::run_product(const Block& block, Span rows) const {
  char* result = has_partials() ? partial(block) : pointers_[0].at(block);
  const BoundProduct::Addresses addresses{pointers_[1].at(block), pointers_[2].at(block),
                                          reinterpret_cast<float*>(result)};
  if (product_->is_staged()) return product_->stage(addresses, rows, block.place_in_round * scale_);
  product_->run(addresses, rows, block.is_first);
}

void BoundLaunch::finish_round(int64_t rows, bool is_first, int part, int parts) const {
  if (!product_ || !product_->is_staged()) return;
  product_->multiply_staged(rows * scale_, part, parts, reinterpret_cast<float*>(pointers_[0].base),
                            !is_first);
}

void BoundLaunch::finish(int part, int parts, ArrayRef<Block> stolen) const {
  if (!partials_) return;
  const int64_t first = result_elements_ * part / parts;
  const int64_t count = result_elements_ * (part + 1) / parts - first;
  const int64_t skipped = first * byte_size(partial_dtype_);
  for (const Block& block : stolen) {
    combine_into(partial(block.owner) + skipped, partial(block) + skipped, count, partial_dtype_,
                 combiner_);
  }
  char* total = partial(0) + skipped;
  for (int thread = 1; thread < threads_; ++thread) {
    combine_into(total, partial(thread) + skipped, count, partial_dtype_, combiner_);
  }
  if (first_is_result_) return;
  narrow_to_float(reinterpret_cast<float*>(pointers_[0].base) + first,
                  reinterpret_cast<const double*>(total), count);
}

}  // namespace bellows::cpu
