#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/target/host.h"
#include "bellows/support/threads.h"

namespace bellows::cpu::native_test {

/// An array that ends at an inaccessible page, so that a read or write past its end faults.
template <typename T>
class Fenced {
 public:
  Fenced(int64_t count, T value) : count_(count) {
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t usable = (count * sizeof(T) + page - 1) / page * page;
    bytes_ = usable + page;
    pages_ = static_cast<char*>(
        mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages_ + usable, page, PROT_NONE);
    data_ = reinterpret_cast<T*>(pages_ + usable) - count;
    std::fill_n(data_, count, value);
  }
  ~Fenced() { munmap(pages_, bytes_); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;

  int64_t size() const { return count_; }
  T* data() const { return data_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + count_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  int64_t count_;
  size_t bytes_;
  char* pages_;
  T* data_;
};

inline void randomize(const Fenced<float>& values, std::mt19937& random) {
  std::uniform_real_distribution<float> distribution(-1, 1);
  for (float& value : values) value = distribution(random);
}

/// Small integers, which each dtype holds, and whose sums are exact in any order.
inline void fill_with_integers(const Fenced<float>& values, std::mt19937& random) {
  for (float& value : values) value = static_cast<float>(random() % 5) - 2;
}

inline constexpr DType kNarrowDTypes[] = {DType::BF16, DType::F16, DType::I8};

/// The same numbers in another dtype.
struct Narrowed : Fenced<char> {
  Narrowed(const Fenced<float>& values, DType dtype)
      : Fenced(std::ssize(values) * byte_size(dtype), 0) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const Bits bits = to_bits(double{values[i]}, dtype);
      std::memcpy(data() + i * byte_size(dtype), &bits, byte_size(dtype));
    }
  }
};

inline bool is_close(float actual, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance;
}

/// Is the thread pool while it lives.
class Threads final : public ThreadPool {
 public:
  explicit Threads(int size) : size_(size) {}
  int size() const override { return size_; }
  void run(int tasks, FunctionRef<void(int)> task) override {
    std::vector<std::jthread> threads;
    for (int i = 1; i < tasks; ++i) threads.emplace_back(task, i);
    task(0);
  }

 private:
  int size_;
  UsingThreads in_use_{this};
};

/// Runs each test with the kernels of one instruction set.
class KernelTest : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override { use_kernels_of(GetParam()); }
  void TearDown() override { use_kernels_of(instruction_set()); }
};

inline std::vector<InstructionSet> usable_instruction_sets() {
  using enum InstructionSet;
  if (instruction_set() == Avx512) return {Sse, Avx2, Avx512};
  if (instruction_set() == Avx2) return {Sse, Avx2};
  return {instruction_set()};
}

}  // namespace bellows::cpu::native_test
