#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "bellows/backends/cpu/backend.h"
#include "bellows/ir/graph/expression.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/runtime.h"
#include "bellows/support/options.h"
#include "bellows/support/threads.h"

namespace bellows {

/// Runs graphs on a new CPU back end, cut for three threads that take turns.
class CpuTest : public testing::Test {
 protected:
  static inline const Options kOptions{.check = true};

  explicit CpuTest(cpu::Library* library = nullptr)
      : runtime_(kOptions, cpu::make_backend(kOptions, &pool_, library)) {}

  static int64_t count(EventKind kind) { return runtime().events.count(kind); }

  static Value holding(DType dtype, ArrayRef<Size> shape, const std::vector<double>& elements) {
    const int width = byte_size(dtype);
    Memory memory = allocate(int64_t{count_of(elements)} * width);
    for (size_t i = 0; i < elements.size(); ++i) {
      const Bits bits = to_bits(elements[i], dtype);
      std::memcpy(static_cast<char*>(memory.get()) + i * width, &bits, width);
    }
    return input(dtype, shape, make_buffer(std::move(memory)));
  }

  /// For work that is only planned: its elements are arbitrary.
  static Value unfilled(ArrayRef<Size> shape) {
    return input(DType::F32, shape, make_buffer(allocate(4 * product(shape).constant())));
  }
  static Value matrix(int64_t rows, int64_t columns) { return unfilled({rows, columns}); }

  /// Whole numbers in [low, high], on which float arithmetic is exact.
  std::vector<double> numbers(int64_t length, int low = -4, int high = 4) {
    std::vector<double> result(length);
    for (double& number : result) number = between(low, high);
    return result;
  }

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  static std::vector<double> elements_of(const Value& value) {
    compute({value}, "a test");
    const int width = byte_size(value.dtype());
    std::vector<double> result(force(value.numel()));
    for (size_t i = 0; i < result.size(); ++i) {
      Bits bits = 0;
      std::memcpy(&bits, static_cast<const char*>(value->buffer->data()) + i * width, width);
      result[i] = bits_to_double(bits, value.dtype());
    }
    return result;
  }

  std::mt19937 random_{7};

 private:
  // Backwards, so that a task that relied on an earlier one would show.
  class TakingTurns final : public ThreadPool {
    int size() const override { return 3; }
    void run(int tasks, FunctionRef<void(int)> task) override {
      while (tasks-- > 0) task(tasks);
    }
  };

  TakingTurns pool_;
  Runtime runtime_;
};

}  // namespace bellows
