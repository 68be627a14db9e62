#pragma once

#include <atomic>
#include <memory>
#include <utility>

namespace bellows {

/// The elements of a computed value. Where they live is the runtime's business.
class Buffer {
 public:
  virtual ~Buffer() = default;
  /// Dense, row-major and on the host. May have to copy from a device first.
  virtual const void* data() = 0;

 private:
  friend class BufferRef;
  std::atomic<int> owners_{1};
};

/// An owner of a buffer, or null. It cannot be copied: a second owner comes only from `share`. So a
/// sole owner stays one, whatever other threads do, and may overwrite the elements.
class BufferRef {
 public:
  BufferRef() = default;
  explicit BufferRef(std::unique_ptr<Buffer> buffer) : buffer_(buffer.release()) {}
  BufferRef(BufferRef&& other) noexcept : buffer_(std::exchange(other.buffer_, nullptr)) {}
  BufferRef& operator=(BufferRef other) noexcept {
    std::swap(buffer_, other.buffer_);
    return *this;
  }
  ~BufferRef() {
    if (buffer_ && buffer_->owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete buffer_;
  }

  explicit operator bool() const { return buffer_ != nullptr; }
  Buffer* get() const { return buffer_; }
  Buffer* operator->() const { return buffer_; }

  [[nodiscard]] BufferRef share() const {
    buffer_->owners_.fetch_add(1, std::memory_order_relaxed);
    return BufferRef(std::unique_ptr<Buffer>(buffer_));
  }
  int owners() const { return buffer_->owners_.load(std::memory_order_acquire); }
  bool is_sole_owner() const { return owners() == 1; }

 private:
  Buffer* buffer_ = nullptr;
};

}  // namespace bellows
