#include "bellows/support/memory/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>
#include <utility>

#include "bellows/support/memory/memory_limit.h"

namespace bellows {
namespace {

using Block = Arena::Block;

// Bounds the search where very many free blocks have nearly one size.
constexpr int kLongestSearch = 16;

// Under a limit on addresses, one block in use keeps its whole region from the rest of the process.
constexpr int64_t kLargestScarceRegion = int64_t{64} << 20;
constexpr int64_t kMostSpareAddresses = int64_t{128} << 20;

int bin_of(int64_t size) {
  const int shift = static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) - 5;
  return shift * 16 + static_cast<int>((size >> shift) & 15);
}

// Ties go to the lower address, which packs blocks together and makes steps repeat their layout.
Block* smallest_fit(Block* candidate, int64_t size) {
  Block* best = nullptr;
  for (int seen = 0; candidate && seen < kLongestSearch; candidate = candidate->next, ++seen) {
    if (candidate->size >= size && (!best || std::tie(candidate->size, candidate->address) <
                                                 std::tie(best->size, best->address))) {
      best = candidate;
    }
  }
  return best;
}

std::span<Arena::Chunk> chunks_of(const Block& block) {
  const int64_t offset = block.address - block.region->address;
  Arena::Chunk* chunks = block.region->chunks.data();
  return {chunks + offset / Arena::kChunk, chunks + (offset + block.size - 1) / Arena::kChunk + 1};
}

// Takes addresses only: a page costs nothing until it is touched.
char* map_chunks(int64_t size) {
  void* mapped = mmap(nullptr, size + Arena::kChunk, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t skipped = -reinterpret_cast<uintptr_t>(mapped) % Arena::kChunk;
  char* address = static_cast<char*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(address + size, Arena::kChunk - skipped);
  madvise(address, size, MADV_HUGEPAGE);
  return address;
}

void unmap(const Arena::Region& region) {
  munmap(region.address, region.chunks.size() * Arena::kChunk);
}

bool is_empty(const Arena::Region& region) { return region.first->is_free && !region.first->after; }

}  // namespace

Arena::~Arena() {
  for (const Region& region : regions_) unmap(region);
}

Block* Arena::take(int64_t size) {
  // A new region needs one record and a split another. Nothing may throw once the lists change.
  while (!spare_records_ || !spare_records_->next) recycle(&records_.emplace_back());
  Block* block = best_fit(size);
  if (!block) block = add_region(size);
  if (!block) return nullptr;
  unlist(block);
  if (block->size > size) {
    Block* rest = std::exchange(spare_records_, spare_records_->next);
    *rest = {.address = block->address + size,
             .size = block->size - size,
             .region = block->region,
             .before = block,
             .after = block->after};
    if (rest->after) rest->after->before = rest;
    block->after = rest;
    block->size = size;
    list(rest);
  }
  for (Chunk& chunk : chunks_of(*block)) {
    busy_chunks_ += chunk.blocks++ == 0;
    resident_chunks_ += !std::exchange(chunk.resident, true);
  }
  return block;
}

void Arena::give_back(Block* block) noexcept {
  for (Chunk& chunk : chunks_of(*block)) {
    busy_chunks_ -= --chunk.blocks == 0;
    chunk.used_lately = true;
  }
  if (block->after && block->after->is_free) {
    unlist(block->after);
    absorb_next(block);
  }
  if (block->before && block->before->is_free) {
    block = block->before;
    unlist(block);
    absorb_next(block);
  }
  list(block);
  // The rest of the process may need these addresses, and has no way to ask for them.
  if (address_limit_ && is_empty(*block->region) &&
      bytes_of_empty_regions() > std::min(*address_limit_ / 16, kMostSpareAddresses)) {
    unmap_empty_regions();
  }
}

// Best fit reaches the newest region and the highest addresses last, so those go first.
void Arena::release(int64_t bytes) noexcept {
  const int64_t goal = std::max<int64_t>(idle() - bytes, 0);
  for (auto region = regions_.rbegin(); region != regions_.rend(); ++region) {
    for (size_t i = region->chunks.size(); i > 0 && idle() > goal; --i) {
      release_chunk(*region, i - 1);
    }
  }
}

void Arena::release_stale() noexcept {
  for (Region& region : regions_) {
    for (size_t i = 0; i < region.chunks.size(); ++i) {
      if (!std::exchange(region.chunks[i].used_lately, false)) release_chunk(region, i);
    }
  }
}

void Arena::release_all() noexcept {
  release(idle());
  unmap_empty_regions();
}

int64_t Arena::mapped() const {
  int64_t chunks = 0;
  for (const Region& region : regions_) chunks += std::ssize(region.chunks);
  return chunks * kChunk;
}

int64_t Arena::bytes_of_empty_regions() const {
  int64_t bytes = 0;
  for (const Region& region : regions_) bytes += is_empty(region) ? region.first->size : 0;
  return bytes;
}

void Arena::unmap_empty_regions() noexcept {
  regions_.remove_if([this](const Region& region) {
    if (!is_empty(region)) return false;
    resident_chunks_ -= std::ranges::count_if(region.chunks, &Chunk::resident);
    unlist(region.first);
    recycle(region.first);
    unmap(region);
    return true;
  });
}

Block* Arena::best_fit(int64_t size) const {
  const int bin = bin_of(size);
  if (Block* block = smallest_fit(bins_[bin], size)) return block;
  uint64_t wanted = ~uint64_t{1} << (bin % 64);
  for (int word = bin / 64; word < kBins / 64; ++word, wanted = ~uint64_t{0}) {
    if (const uint64_t filled = filled_bins_[word] & wanted) {
      return smallest_fit(bins_[word * 64 + std::countr_zero(filled)], size);
    }
  }
  return nullptr;
}

// Blocks cannot merge across regions, so regions are few and generous where addresses allow.
Block* Arena::add_region(int64_t size) {
  const int64_t needed = (size + kChunk - 1) / kChunk;
  int64_t chunks = std::max({4 * needed, least_region_ / kChunk, 2 * resident_chunks_});
  address_limit_ = address_limit();
  if (address_limit_) {
    unmap_empty_regions();
    chunks =
        std::max(needed, std::clamp<int64_t>(busy_chunks_ / 4, 2, kLargestScarceRegion / kChunk));
  }
  char* address = nullptr;
  while (!(address = map_chunks(chunks * kChunk))) {
    if (chunks == needed) return nullptr;
    chunks = std::max(needed, chunks / 4);
  }
  Region& region = regions_.emplace_back(Region{address, std::vector<Chunk>(chunks)});
  region.first = std::exchange(spare_records_, spare_records_->next);
  *region.first = {.address = address, .size = chunks * kChunk, .region = &region};
  list(region.first);
  return region.first;
}

void Arena::list(Block* block) {
  const int bin = bin_of(block->size);
  block->is_free = true;
  block->previous = nullptr;
  block->next = std::exchange(bins_[bin], block);
  if (block->next) block->next->previous = block;
  filled_bins_[bin / 64] |= uint64_t{1} << (bin % 64);
}

void Arena::unlist(Block* block) {
  const int bin = bin_of(block->size);
  block->is_free = false;
  (block->previous ? block->previous->next : bins_[bin]) = block->next;
  if (block->next) block->next->previous = block->previous;
  if (!bins_[bin]) filled_bins_[bin / 64] &= ~(uint64_t{1} << (bin % 64));
}

void Arena::absorb_next(Block* block) {
  Block* absorbed = block->after;
  block->size += absorbed->size;
  block->after = absorbed->after;
  if (block->after) block->after->before = block;
  recycle(absorbed);
}

void Arena::recycle(Block* record) { record->next = std::exchange(spare_records_, record); }

void Arena::release_chunk(Region& region, size_t index) {
  Chunk& chunk = region.chunks[index];
  if (chunk.blocks > 0 || !chunk.resident) return;
  madvise(region.address + index * kChunk, kChunk, MADV_DONTNEED);
  chunk.resident = false;
  --resident_chunks_;
}

}  // namespace bellows
