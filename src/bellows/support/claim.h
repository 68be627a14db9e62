#pragma once

#include <atomic>
#include <memory>
#include <utility>

// Counting who may still read an object, apart from who merely keeps it in memory. The runtime
// decides from claims which values to store and which buffers to donate, so its own lists and
// caches must not count.

namespace bellows {

class Claimable {
 public:
  /// Claims may be dropped by any thread at any time, so this can only be too high.
  int claims() const { return claims_.load(std::memory_order_acquire); }

 private:
  template <typename>
  friend class Claim;

  std::atomic<int> claims_{1};
  // Keeps the object in memory until its last claim has gone.
  std::shared_ptr<Claimable> self_;
};

/// A pointer, perhaps null, whose holder may still read the object. `T` derives from Claimable.
template <typename T>
class Claim {
 public:
  Claim() = default;
  /// The first claim on a new object.
  explicit Claim(std::shared_ptr<T> made) : object_(made.get()) {
    object_->self_ = std::move(made);
  }
  Claim(const Claim& other) : object_(other.object_) {
    if (object_) object_->claims_.fetch_add(1, std::memory_order_relaxed);
  }
  Claim(Claim&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Claim& operator=(Claim other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Claim() {
    if (object_ && object_->claims_.fetch_sub(1, std::memory_order_acq_rel) == 1) release(object_);
  }

  explicit operator bool() const { return object_ != nullptr; }
  T* get() const { return static_cast<T*>(object_); }
  T* operator->() const { return get(); }

  /// Keeps the object in memory, and claims nothing.
  std::shared_ptr<T> unclaimed() const { return std::static_pointer_cast<T>(object_->self_); }

  /// A new claim on an object that still has one, and otherwise null.
  static Claim renew(const std::weak_ptr<T>& handle) {
    Claim claim;
    const std::shared_ptr<Claimable> object = handle.lock();
    int claims = object ? object->claims() : 0;
    while (claims > 0 && !object->claims_.compare_exchange_weak(claims, claims + 1)) {
    }
    if (claims > 0) claim.object_ = object.get();
    return claim;
  }

 private:
  [[gnu::noinline]] static void release(Claimable* object) {
    const std::shared_ptr<Claimable> last = std::move(object->self_);
  }

  Claimable* object_ = nullptr;
};

}  // namespace bellows
