#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "bellows/backends/pjrt/backend.h"
#include "bellows/ir/graph/expression.h"
#include "bellows/ir/graph/graph_lock.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/runtime.h"
#include "bellows/support/options.h"

namespace bellows {

/// Runs graphs on the CPU plugin, with all padding filled with NaN.
class PjrtTest : public testing::Test {
 protected:
  static inline const Options kOptions{.check = true};

  // Opening the plugin takes long, so tests share it.
  static const std::shared_ptr<Backend>& pjrt() {
    static auto* const backend =
        new std::shared_ptr<Backend>(make_pjrt_backend(kOptions, BELLOWS_TEST_PLUGIN));
    return *backend;
  }

  static int64_t compiles() { return runtime().events.count(EventKind::Compile); }

  template <typename Generator>
  static Value generated(DType dtype, ArrayRef<Size> shape, Generator element) {
    const int64_t count = product(shape).constant();
    const int width = byte_size(dtype);
    Memory memory = allocate(count * width);
    for (int64_t i = 0; i < count; ++i) {
      const Bits bits = to_bits(static_cast<double>(element(i)), dtype);
      std::memcpy(static_cast<char*>(memory.get()) + i * width, &bits, width);
    }
    return input(dtype, shape, make_buffer(std::move(memory)));
  }

  static Value listed(DType dtype, const std::vector<double>& elements) {
    return generated(dtype, {count_of(elements)}, [&](int64_t i) { return elements[i]; });
  }

  Value floats(ArrayRef<Size> shape) {
    std::normal_distribution<float> normal;
    return generated(DType::F32, shape, [&](int64_t) { return normal(random_); });
  }

  Value integers(ArrayRef<Size> shape, int64_t limit) {
    return generated(DType::I64, shape, [&](int64_t) { return random_() % limit; });
  }

  /// A mask whose first `count` elements are true.
  static Value first_of(int64_t length, int64_t count) {
    return generated(DType::Bool, {length}, [&](int64_t i) { return i < count; });
  }

  static std::vector<double> read(const Value& value) {
    compute({value}, "a test");
    const int width = byte_size(value.dtype());
    const auto* bytes = static_cast<const char*>(value->buffer->data());
    std::vector<double> elements(*value.numel().known());
    for (size_t i = 0; i < elements.size(); ++i) {
      Bits bits = 0;
      std::memcpy(&bits, bytes + i * width, width);
      elements[i] = bits_to_double(bits, value.dtype());
    }
    return elements;
  }

  std::mt19937 random_{0};

 private:
  GraphLock lock_;
  Runtime runtime_{kOptions, pjrt()};
};

}  // namespace bellows
