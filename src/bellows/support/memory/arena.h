#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <vector>

namespace bellows {

/// A best-fit allocator over large mappings. Free neighbours merge, so the pages of one step serve
/// the next whatever its sizes. Its records lie outside the mappings, which lets any free page go
/// back to the system. Under a limit on addresses, mappings are small and empty ones go back too.
/// Not thread-safe.
class Arena {
 public:
  static constexpr int64_t kAlignment = 64;
  /// The unit in which pages are counted and given back: one huge page.
  static constexpr int64_t kChunk = int64_t{2} << 20;

  struct Region;

  struct Block {
    char* address;
    int64_t size;
    Region* region;
    bool is_free;
    Block* before;  ///< `before` and `after` are the neighbours in memory.
    Block* after;
    Block* previous;  ///< `previous` and `next` link a list of free blocks.
    Block* next;
  };

  struct Chunk {
    int32_t blocks = 0;  ///< How many blocks in use reach into it.
    bool resident = false;
    bool used_lately = false;
  };

  struct Region {
    char* address;
    std::vector<Chunk> chunks;
    Block* first;
  };

  explicit Arena(int64_t least_region) : least_region_(least_region) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// `size` is a positive multiple of `kAlignment`. Null when the system refuses.
  Block* take(int64_t size);
  void give_back(Block* block) noexcept;

  /// The bytes of the chunks that may be in memory, and of those among them that nothing uses.
  int64_t mapped() const;
  int64_t resident() const { return resident_chunks_ * kChunk; }
  int64_t idle() const { return (resident_chunks_ - busy_chunks_) * kChunk; }

  /// Returns at least so many idle bytes to the system, or all that there are.
  void release(int64_t bytes) noexcept;
  /// Returns the chunks that have stayed idle since the last call.
  void release_stale() noexcept;
  /// Returns all idle chunks, and the addresses of empty regions too.
  void release_all() noexcept;

 private:
  // Free blocks are listed by size, in 16 bins for each power of two.
  static constexpr int kBins = 1024;

  Block* best_fit(int64_t size) const;
  Block* add_region(int64_t size);
  void unmap_empty_regions() noexcept;
  int64_t bytes_of_empty_regions() const;
  void list(Block* block);
  void unlist(Block* block);
  void absorb_next(Block* block);
  void recycle(Block* record);
  void release_chunk(Region& region, size_t index);

  int64_t least_region_;
  std::optional<int64_t> address_limit_;  ///< As it was when a region was last added.
  int64_t resident_chunks_ = 0;
  int64_t busy_chunks_ = 0;
  std::list<Region> regions_;
  std::array<Block*, kBins> bins_{};
  std::array<uint64_t, kBins / 64> filled_bins_{};
  std::deque<Block> records_;
  Block* spare_records_ = nullptr;
};

}  // namespace bellows
