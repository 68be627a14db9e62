#include "bellows/backends/pjrt/device/protobuf.h"

#include "bellows/support/containers.h"
#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string_view take_bytes(std::string_view& rest, uint64_t count) {
  ensure(count <= rest.size(), "a message of the PJRT plugin ends early");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

// Only the last byte of a varint has its high bit clear.
uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take_bytes(rest, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

// The bytes of each value that a field has.
std::vector<std::string_view> values_of(std::string_view rest, int field) {
  std::vector<std::string_view> values;
  while (!rest.empty()) {
    const uint64_t tag = take_varint(rest);
    const uint64_t type = tag & 7;
    std::string_view value = rest;
    if (type == kVarint) {
      take_varint(rest);
      value.remove_suffix(rest.size());
    } else {
      value = take_bytes(rest, type == kBytes ? take_varint(rest) : type == kFixed64 ? 8 : 4);
    }
    if (tag >> 3 == static_cast<uint64_t>(field)) values.push_back(value);
  }
  return values;
}

}  // namespace

std::string integer_field(int field, int64_t value) {
  return varint(field << 3 | kVarint) + varint(value);
}

std::string bytes_field(int field, const std::string& bytes) {
  return varint(field << 3 | kBytes) + varint(bytes.size()) + bytes;
}

std::vector<int> Message::integers(int field) const {
  std::vector<int> numbers;
  for (std::string_view packed : values_of(bytes_, field)) {
    while (!packed.empty()) numbers.push_back(static_cast<int>(take_varint(packed)));
  }
  return numbers;
}

int Message::integer(int field) const {
  const std::vector<int> numbers = integers(field);
  return numbers.empty() ? 0 : numbers.back();
}

std::vector<Message> Message::messages(int field) const {
  const std::vector<std::string_view> values = values_of(bytes_, field);
  return {values.begin(), values.end()};
}

Message Message::message(int field) const {
  const std::vector<Message> all = messages(field);
  return all.empty() ? Message({}) : all.back();
}

}  // namespace bellows::pjrt
