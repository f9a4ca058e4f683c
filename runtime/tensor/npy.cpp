#include "runtime/tensor/npy.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "runtime/support/arithmetic.h"
#include "runtime/support/binary.h"
#include "runtime/support/text.h"
#include "runtime/tensor/npy_types.h"

namespace heddle {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

DType dtype_of(std::string_view description) {
  const std::string_view code = description.substr(std::min(description.find_first_not_of("<>|="), description.size()));
  const auto found = std::ranges::find(kDTypeTable, code, &DTypeFacts::npy_code);
  if (!code.empty() && found != kDTypeTable.end()) return found->dtype;
  if (code == "V2") fail_input("the dtype is two untyped bytes, as NumPy saves bfloat16; save it as float32 instead");
  if (code == "V1" || code == "f1")
    fail_input(
        "the dtype is one untyped byte, as NumPy saves the small types; save it as float32, int8 or uint8 instead");
  if (code.starts_with('O')) fail_input("the array holds pickled Python objects; expected numbers");
  fail_input("unsupported dtype {}; expected booleans, integers, or floats of 16 to 64 bits", quote(description));
}

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    Header header;
    std::vector<std::string> missing = {"descr", "fortran_order", "shape"};
    expect("{");
    sequence("}", [&] {
      const std::string_view key = string();
      if (std::erase(missing, key) == 0) fail_input("the header has an unknown or repeated key {}", quote(key));
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail_input("the array holds records with named fields; expected numbers");
        const std::string_view description = string();
        header.type.dtype = dtype_of(description);
        header.big_endian = description.starts_with('>');
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!header.fortran_order && !accept("False")) fail("True or False");
      } else {
        expect("(");
        sequence(")", [&] { header.type.shape.push_back(dim()); });
      }
    });
    if (!missing.empty()) fail_input("the header lacks {}", quote(missing.front()));
    check_shape(header.type.shape);
    return header;
  }

 private:
  [[noreturn]] void fail(std::string_view expected) const {
    constexpr size_t kShown = 16;
    fail_input("the header is malformed: expected {}, found {}", expected,
               rest_.empty() ? "its end" : quote(rest_.substr(0, kShown)));
  }

  bool accept(std::string_view word) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail(quote(word));
  }

  template <class Item>
  void sequence(std::string_view closer, Item item) {
    while (!accept(closer)) {
      item();
      if (!accept(",")) return expect(closer);
    }
  }

  std::string_view string() {
    const char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) fail("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  int64_t dim() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail("a dim");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2's long integers.
    return value;
  }

  std::string_view rest_;
};

Tensor to_native_layout(const Header& header, const std::byte* from) {
  const Shape& shape = header.type.shape;
  const Shape strides = strides_of(shape);
  const int width = size_of(header.type.dtype);
  Tensor tensor(header.type);
  Shape index(shape.size());
  int64_t offset = 0;
  for (int64_t i = 0, count = tensor.size(); i < count; ++i, from += width) {
    std::byte* to = tensor.mutable_data() + (header.fortran_order ? offset : i) * width;
    header.big_endian ? std::reverse_copy(from, from + width, to) : std::copy(from, from + width, to);
    // In Fortran order the first axis moves fastest.
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return tensor;
}

// `bytes` may be only the start of the file, which has `size` in all.
Header parse_header(const Bytes& bytes, uint64_t size) {
  if (bytes.text().starts_with("PK")) fail_input("expected one array, found a zip archive such as an .npz file");
  if (bytes.span.empty()) fail_input("expected an .npy file, found an empty one");
  if (!kMagic.starts_with(bytes.text().substr(0, kMagic.size()))) {
    fail_input("not an .npy file: it doesn't start with \\x93NUMPY");
  }
  ByteReader reader(bytes, "the file");
  reader.take(kMagic.size());
  const auto [major, minor] = reader.read<std::array<uint8_t, 2>>();
  if (major < 1 || major > 3) fail_input("expected .npy version 1, 2 or 3, found {}.{}", major, minor);
  const uint32_t length = major == 1 ? reader.read<uint16_t>() : reader.read<uint32_t>();
  const Header header = HeaderParser(reader.take(length).text()).parse();
  if (const uint64_t rest = size - reader.position(); rest != header.type.bytes()) {
    fail_input("the file {}: expected {} of data for {}, found {}",
               rest < header.type.bytes() ? "is truncated" : "goes on after its array",
               plural(header.type.bytes(), "byte"), to_string(header.type), rest);
  }
  return header;
}

}  // namespace

TensorType parse_npy_type(const Bytes& start, uint64_t size) { return parse_header(start, size).type; }

Tensor parse_npy(const Bytes& bytes) {
  const Header header = parse_header(bytes, bytes.span.size());
  const Bytes data = bytes.slice(bytes.span.size() - header.type.bytes(), header.type.bytes());
  if (header.big_endian || header.fortran_order) return to_native_layout(header, data.span.data());
  return {header.type, data};
}

Tensor read_npy(const std::string& path) { return parse_file(path, parse_npy); }

void write_npy(const std::string& path, const Tensor& tensor) {
  StagedFiles files;
  stage_npy(files, path, tensor);
  files.commit();
}

void stage_npy(StagedFiles& files, const std::string& path, const Tensor& tensor) {
  constexpr int64_t kDataAlignment = 64;
  constexpr int64_t kPrefixBytes = 10;
  const Tensor stored = tensor.to(numpy_dtype(tensor.dtype()));
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(stored.dtype()) == 1 ? '|' : '<', facts_of(stored.dtype()).npy_code,
                                   join(stored.shape(), ", ", [](int64_t dim) { return std::to_string(dim); }),
                                   stored.shape().size() == 1 ? "," : "");
  header.resize(round_up(kPrefixBytes + std::ssize(header) + 1, kDataAlignment) - kPrefixBytes, ' ');
  header.back() = '\n';
  std::string prefix(kMagic);
  append_bytes(prefix, std::array<uint8_t, 2>{1, 0});
  append_bytes(prefix, static_cast<uint16_t>(header.size()));
  files.add(path, std::array<std::string_view, 3>{prefix, header, stored.bytes().text()});
}

}  // namespace heddle
