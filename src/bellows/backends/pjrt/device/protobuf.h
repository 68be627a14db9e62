#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The wire format of the few messages that pass to and from a plugin. Protobuf's own library would
// need XLA's schemas, which no package has.

namespace bellows::pjrt {

std::string integer_field(int field, int64_t value);
std::string bytes_field(int field, const std::string& bytes);

/// A serialized message, which must outlive this.
class Message {
 public:
  explicit Message(std::string_view bytes) : bytes_(bytes) {}

  /// Each value of a field, whether they are packed or not.
  std::vector<int> integers(int field) const;
  /// 0 if the field is absent.
  int integer(int field) const;
  std::vector<Message> messages(int field) const;
  /// Empty if the field is absent.
  Message message(int field) const;

 private:
  std::string_view bytes_;
};

}  // namespace bellows::pjrt
