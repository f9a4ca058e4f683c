// One protobuf message, split into its fields. Malformed bytes are an InputError with no location.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace heddle::onnx {

// It views the bytes, and decodes a nested message only when asked for it. An absent field reads as zero or as empty,
// and of a repeated one the singular accessors give the last.
class Message {
 public:
  Message() = default;
  explicit Message(std::string_view bytes);

  size_t byte_size() const { return byte_size_; }
  bool has(int number) const;

  int64_t integer(int number) const;
  std::string_view text(int number) const;
  Message message(int number) const { return Message(text(number)); }

  std::vector<std::string_view> texts(int number) const;
  std::vector<Message> messages(int number) const;
  // These two take packed and unpacked fields alike.
  std::vector<int64_t> integers(int number) const;
  // The little-endian bytes of numbers that are `width` bytes each, in as many pieces as the file has them.
  std::vector<std::string_view> fixed(int number, size_t width) const;

 private:
  enum class Wire : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };
  struct Field {
    uint32_t number;
    Wire wire;
    std::string_view bytes;
  };

  // The bytes of each field with this number, which must be delimited or else of the wire type `unpacked`.
  std::vector<std::string_view> pieces(int number, Wire unpacked) const;

  std::vector<Field> fields_;
  size_t byte_size_ = 0;
};

}  // namespace heddle::onnx
