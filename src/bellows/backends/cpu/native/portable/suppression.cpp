#include "bellows/backends/cpu/native/portable/suppression.h"

#include <algorithm>

#include "bellows/backends/cpu/native/scratch.h"

namespace bellows::cpu {
namespace {

/// How many survivors a box is compared with at once, between looks at whether it can stop.
constexpr int64_t kBlock = 32;

template <typename T>
struct Box {
  T left, top, right, bottom;

  T area() const { return (right - left) * (bottom - top); }
};

/// The boxes that have survived so far, with an array for each coordinate, to suit vector code.
template <typename T>
class Survivors {
 public:
  explicit Survivors(int64_t capacity) : memory_(4 * capacity), capacity_(capacity) {}

  void add(const Box<T>& box) {
    T* place = memory_.data() + count_++;
    place[0] = box.left;
    place[capacity_] = box.top;
    place[2 * capacity_] = box.right;
    place[3 * capacity_] = box.bottom;
  }

  bool overlap(const Box<T>& box, T threshold) const {
    for (int64_t first = 0; first < count_; first += kBlock) {
      const int64_t end = std::min(first + kBlock, count_);
      int overlaps = 0;
      for (int64_t i = first; i < end; ++i) overlaps += overlap_ratio(at(i), box) > threshold;
      if (overlaps > 0) return true;
    }
    return false;
  }

 private:
  Box<T> at(int64_t index) const {
    const T* place = memory_.data() + index;
    return {place[0], place[capacity_], place[2 * capacity_], place[3 * capacity_]};
  }

  static T overlap_ratio(const Box<T>& a, const Box<T>& b) {
    const T width = std::max(T{0}, std::min(a.right, b.right) - std::max(a.left, b.left));
    const T height = std::max(T{0}, std::min(a.bottom, b.bottom) - std::max(a.top, b.top));
    const T shared = width * height;
    return shared / (a.area() + b.area() - shared);
  }

  Scratch<T> memory_;
  int64_t capacity_;
  int64_t count_ = 0;
};

}  // namespace

template <typename T>
void suppress(const T* boxes, int64_t count, T threshold, uint8_t* survives) {
  Survivors<T> survivors(count);
  for (int64_t i = 0; i < count; ++i) {
    const T* corners = boxes + 4 * i;
    const Box<T> box{corners[0], corners[1], corners[2], corners[3]};
    survives[i] = !survivors.overlap(box, threshold);
    if (survives[i]) survivors.add(box);
  }
}

template void suppress(const float*, int64_t, float, uint8_t*);
template void suppress(const double*, int64_t, double, uint8_t*);

}  // namespace bellows::cpu
