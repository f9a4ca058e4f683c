// What the readers of binary formats share.
#pragma once

#include <cstring>
#include <string>
#include <string_view>

#include "runtime/support/error.h"
#include "runtime/support/files.h"

namespace heddle {

// A cursor over little-endian data. Reading past the end is an InputError.
class ByteReader {
 public:
  // `what` names the data in that error: "the file", "the zip directory".
  ByteReader(Bytes bytes, const char* what) : bytes_(std::move(bytes)), what_(what) {}

  uint64_t position() const { return position_; }
  uint64_t remaining() const { return bytes_.span.size() - position_; }
  void seek(uint64_t position) {
    position_ = 0;
    take(position);
  }

  Bytes take(uint64_t size) {
    if (size > remaining()) {
      fail_input("{} is truncated: expected {} bytes at offset {}, found {}", what_, size, position_, remaining());
    }
    position_ += size;
    return bytes_.slice(position_ - size, size);
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).span.data(), sizeof value);
    return value;
  }

 private:
  Bytes bytes_;
  const char* what_;
  uint64_t position_ = 0;
};

template <class T>
void append_bytes(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Returns parse(), and names the file in errors that have no place.
template <class Parse>
auto within_file(const std::string& path, Parse parse) {
  try {
    return parse();
  } catch (InputError& error) {
    if (!error.location) error.location = in_file(path);
    throw;
  }
}

template <class Parse>
auto parse_file(const std::string& path, Parse parse) {
  const Bytes bytes = read_file(path);
  return within_file(path, [&] { return parse(bytes); });
}

}  // namespace heddle
