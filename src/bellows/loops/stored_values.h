#pragma once

#include <optional>

#include "bellows/loops/buffers.h"
#include "bellows/loops/placement.h"

namespace bellows {

/// The buffers of a program while it is planned, and the ways to reach values in them.
class StoredValues {
 public:
  StoredValues(const Program& program, Extents& extents, Placement placement);

  const Instruction& at(int id) const { return program_.instructions[id]; }
  Extents& extents() const { return extents_; }

  bool is_stored(int id) const { return placement_.is_stored[id]; }
  /// For a value that turns out not to fuse. Its own launch must not have been planned yet.
  void store(int id) { placement_.is_stored[id] = true; }
  /// The same, for a view that a routine needs dense.
  void store_row_major(int id);
  const Dims& order(int id) const { return placement_.order[id]; }

  /// The whole buffer of a stored instruction.
  View own_view(int id);
  /// A new row-major buffer in the shape of an instruction.
  View temporary(int id);
  /// Lets a stored instruction be another's buffer.
  void alias(int id, int buffer) { buffer_of_[id] = buffer; }
  bool has_buffer(int id) const { return buffer_of_[id] >= 0; }

  /// Where a value lies, if it is stored or is a strided view of something stored. Adds the checks
  /// that it waits for to `after`.
  std::optional<View> view_of(int id, Dims& after);
  /// The same for an alias, looking past its own buffer.
  std::optional<View> view_through(int id, Dims& after);

  bool is_dense(const View& view);
  /// Whether `rows` rows, `stride` apart, span exactly the buffer, so that each has its own part.
  bool spans(int buffer, Extent rows, Extent stride);

  /// Adds the checks that an instruction waits for.
  void add_checks(int id, Dims& after) const;

  std::vector<BufferPlan> buffers;

 private:
  int new_buffer(int id);
  View dense_view(int buffer, int id, const Dims& order);
  bool reshape_strides(View& view, const Instruction& reshape);

  const Program& program_;
  Extents& extents_;
  Placement placement_;
  std::vector<int> buffer_of_;
};

}  // namespace bellows
