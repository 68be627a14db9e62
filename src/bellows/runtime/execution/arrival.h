#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bellows/ir/graph/node.h"
#include "bellows/runtime/buffer.h"

// Buffers that are still being written from outside the graph, as by a collective. Operators record
// them like any other input, and only an execution or a read waits. The caller holds the graph's
// lock.

namespace bellows {

/// Work on memory that ends by itself, without the graph's lock. Thread-safe.
class Transfer {
 public:
  virtual ~Transfer() = default;
  virtual bool has_ended() const = 0;
  /// Whether the program has seen it end. Unlike `has_ended`, this is the same in every run.
  virtual bool is_awaited() const = 0;
  virtual void wait() = 0;
  /// The same for a thread that has let go of the graph's lock, and so may let go of Python's.
  virtual void wait_unlocked() { wait(); }
  /// Why the memory cannot be trusted, once it has ended.
  virtual std::optional<Error> failure() const = 0;
};

/// The bytes of a buffer that a transfer uses.
struct UsedBytes {
  int64_t begin;
  int64_t end;
  bool is_written;
};

/// Holds a buffer's memory while transfers work on it.
class Arrival final : public DeviceCopy {
 public:
  explicit Arrival(Memory memory);
  Arrival(const Arrival&) = delete;
  Arrival& operator=(const Arrival&) = delete;
  ~Arrival() override;

  /// Takes the memory of a buffer that is on the host, and that nothing else has.
  static Arrival& start(const BufferRef& buffer);
  /// Null unless the node is an input that has yet to land.
  static Arrival* of(const Node& node);
  /// Whether the process has any.
  static bool exists();

  /// Whether a further transfer can use these bytes without meeting the others.
  bool has_room_for(ArrayRef<UsedBytes> bytes) const;
  /// Returns the memory, which the transfer must keep until it ends: the buffer may go first.
  std::shared_ptr<Memory> add(std::shared_ptr<Transfer> transfer, ArrayRef<UsedBytes> bytes);

  bool is_awaited() const;
  void list_unended(std::vector<std::shared_ptr<Transfer>>& transfers) const;

  /// Raises the error of a transfer that failed, each time that it is called.
  Memory download() override;

 private:
  struct Part {
    std::shared_ptr<Transfer> transfer;
    std::vector<UsedBytes> bytes;
  };

  std::shared_ptr<Memory> memory_;
  std::vector<Part> parts_;
};

/// Whether a value is computed and its elements can be read without waiting for a transfer.
bool has_landed(const Value& value);

/// Waits for the transfers into these nodes, **without the graph's lock**: what they wait for may
/// need another thread of this process. Returns whether it had to let go of the lock.
bool await_arrivals(ArrayRef<std::shared_ptr<Node>> nodes);

/// Gives an awaited node its memory back, or returns why it cannot have it.
std::optional<Error> land(const Node& node);

/// Removes the roots from `first` on that depend on a transfer which the program has not awaited.
void drop_roots_that_would_wait(std::vector<Value>& roots, size_t first);

}  // namespace bellows
