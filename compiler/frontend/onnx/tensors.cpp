#include "compiler/frontend/onnx/tensors.h"

#include <cstdlib>
#include <optional>

#include <protozero/pbf_writer.hpp>

#include "compiler/frontend/onnx/fields.h"
#include "compiler/ir/attribute.h"
#include "runtime/support/decode.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle::onnx {
namespace {

constexpr std::pair<int, std::string_view> kUnsupportedDTypes[] = {
    {0, "undefined"}, {8, "string"}, {14, "complex64"}, {15, "complex128"}};

// Each varint holds one 6-bit code, though raw data has them packed.
Bytes six_bit_bytes(const std::vector<int64_t>& codes, DType dtype) {
  Tensor packed(TensorType{dtype, {std::ssize(codes)}});
  for (int64_t i = 0; const int64_t code : codes) {
    const auto byte = static_cast<std::byte>(code);
    packed.set(i++, Scalar::load(dtype, &byte));
  }
  return packed.bytes();
}

// Integers, booleans and the bits of narrow floats are stored as varints. One varint holds a whole byte of 2-bit or
// 4-bit elements.
Bytes varint_bytes(const Message& tensor, DType dtype) {
  const int field = dtype == DType::I64                          ? TensorProto::kInt64Data
                    : dtype == DType::U32 || dtype == DType::U64 ? TensorProto::kUint64Data
                                                                 : TensorProto::kInt32Data;
  if (bits_of(dtype) == 6) return six_bit_bytes(tensor.integers(field), dtype);
  std::string bytes;
  for (int64_t value : tensor.integers(field)) {
    if (dtype == DType::Bool) value = value != 0 ? 1 : 0;
    bytes.append(reinterpret_cast<const char*>(&value), size_of(dtype));
  }
  return Bytes::from_string(std::move(bytes));
}

uint64_t parse_byte_count(std::string_view key, std::string_view text) {
  if (const auto count = to_number<uint64_t>(text)) return *count;
  fail_input("expected a number of bytes as the {} of its external data, found {}", key, quote(text));
}

// With its slash, or "" for the current one.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// "" if there is no such file.
std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  return resolved ? resolved.get() : "";
}

// A model from a stranger must not read the user's other files. Links may lead to where the model itself really is, as
// they do in a download cache that keeps every file under its hash.
bool stays_beside(const std::string& model, const std::string& location) {
  if (location.starts_with('/') || ("/" + location + "/").find("/../") != std::string::npos) return false;
  const std::string data = real_path(folder_of(model) + location);
  if (data.empty()) return true;  // Reading it will say why.
  const auto is_under = [&](const std::string& folder) {
    return !folder.empty() && data.starts_with(folder.ends_with('/') ? folder : folder + "/");
  };
  return is_under(real_path(folder_of(model) + ".")) || is_under(folder_of(real_path(model)));
}

}  // namespace

DType supported_dtype(int64_t code) {
  if (const std::optional<DType> dtype = dtype_from_onnx(code)) return *dtype;
  for (const auto& [number, name] : kUnsupportedDTypes) {
    if (number == code) fail_input("its dtype is {}, which Heddle doesn't support", name);
  }
  fail_input("its dtype is number {}, which Heddle doesn't know", code);
}

std::string tensor_head(const NamedTensor& named) {
  const auto& [name, tensor] = named;
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const int64_t dim : tensor.shape()) writer.add_int64(TensorProto::kDims, dim);
  writer.add_int32(TensorProto::kDataType, facts_of(tensor.dtype()).onnx_code);
  writer.add_string(TensorProto::kName, name);
  return bytes;
}

std::string tensor_proto(const NamedTensor& named) {
  const Tensor& tensor = named.tensor;
  std::string bytes = tensor_head(named);
  protozero::pbf_writer writer(bytes);
  if (tensor.type().bytes() > INT32_MAX) fail_input("{} is too large for a .pb file", to_string(tensor.type()));
  writer.add_bytes(TensorProto::kRawData, tensor.bytes().text().data(), tensor.bytes().text().size());
  return bytes;
}

Tensor TensorReader::dense(const Message& tensor) {
  TensorType type{supported_dtype(tensor.integer(TensorProto::kDataType)), tensor.integers(TensorProto::kDims)};
  check_shape(type.shape);
  Bytes bytes = stored_bytes(tensor, type);
  if (bytes.span.size() != type.bytes()) {
    fail_input("expected {} bytes for {}, found {}", type.bytes(), to_string(type), bytes.span.size());
  }
  return {std::move(type), std::move(bytes)};
}

Tensor TensorReader::sparse(const Message& tensor) {
  // A few bytes of file can ask for any number of zeros.
  constexpr int64_t kMaxSparseBytes = int64_t{1} << 30;
  const Tensor values = dense(tensor.message(SparseTensorProto::kValues));
  const Tensor indices = dense(tensor.message(SparseTensorProto::kIndices));
  const TensorType type{values.dtype(), tensor.integers(SparseTensorProto::kDims)};
  check_shape(type.shape);
  if (type.bytes() > kMaxSparseBytes) fail_input("a sparse {} is past the limit of 1 GiB", to_string(type));

  // An index is either one flat offset or a coordinate for each axis.
  const bool flat = indices.shape() == Shape{values.size()};
  if (indices.dtype() != DType::I64 || (!flat && indices.shape() != Shape{values.size(), type.rank()})) {
    fail_input("expected sparse indices of type i64[{0}] or i64[{0},{1}], found {2}", values.size(), type.rank(),
               to_string(indices.type()));
  }
  const Shape extents = flat ? Shape{type.size()} : type.shape;
  Tensor result(type);
  for (int64_t i = 0, next = 0; i < values.size(); ++i) {
    int64_t offset = 0;
    for (const int64_t extent : extents) {
      const int64_t index = indices.at(next++).as_int();
      if (index < 0 || index >= extent) fail_input("the sparse index {} is outside {}", index, to_string(type));
      offset = offset * extent + index;
    }
    result.set(offset, values.at(i));
  }
  return result;
}

Bytes TensorReader::view(std::string_view piece) const { return {file_.owner, std::as_bytes(std::span(piece))}; }

Bytes TensorReader::stored_bytes(const Message& tensor, const TensorType& type) {
  if (tensor.integer(TensorProto::kDataLocation) != 0) return external_bytes(tensor, type.bytes());
  if (const std::string_view raw = tensor.text(TensorProto::kRawData); !raw.empty()) return view(raw);
  if (type.dtype != DType::F32 && type.dtype != DType::F64) return varint_bytes(tensor, type.dtype);

  const int field = type.dtype == DType::F32 ? TensorProto::kFloatData : TensorProto::kDoubleData;
  const std::vector<std::string_view> pieces = tensor.fixed(field, size_of(type.dtype));
  if (pieces.size() == 1) return view(pieces[0]);
  return Bytes::from_string(join(pieces, "", [](std::string_view piece) { return piece; }));
}

Bytes TensorReader::external_bytes(const Message& tensor, uint64_t size) {
  std::string location;
  uint64_t offset = 0;
  for (const Message& entry : tensor.messages(TensorProto::kExternalData)) {
    const std::string_view key = entry.text(StringStringEntryProto::kKey);
    const std::string_view value = entry.text(StringStringEntryProto::kValue);
    if (key == "location") location = value;
    if (key == "offset") offset = parse_byte_count(key, value);
    if (key == "length") size = parse_byte_count(key, value);
  }
  if (location.empty()) fail_input("its external data has no location");
  const Bytes& file = external_file(location);
  if (offset > file.span.size() || size > file.span.size() - offset) {
    fail_input("{} is truncated: expected {} bytes at offset {}, but it has {} in all", quote(location), size, offset,
               file.span.size());
  }
  return file.slice(offset, size);
}

const Bytes& TensorReader::external_file(const std::string& location) {
  if (const auto found = external_files_.find(location); found != external_files_.end()) return found->second;
  if (!stays_beside(path_, location)) fail_input("its external data {} is outside the model's folder", quote(location));
  const std::string path = folder_of(path_) + location;
  return external_files_[location] = read_file(path == "-" ? "./-" : path);
}

}  // namespace heddle::onnx
