#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "compiler/frontend/json/sections.h"
#include "runtime/support/text.h"
#include "runtime/tensor/elements.h"
#include "runtime/tensor/npy.h"

namespace heddle::json {
namespace {

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(' ') + 1 - first);
}

DType read_dtype(std::string_view name, const Location& location) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  const auto show = [](DType dtype) { return name_of(dtype); };
  fail_input(location, "unknown dtype {}; the dtypes are {}", quote(name), join(kDTypes, ", ", show));
}

std::variant<int64_t, std::string> read_dim(std::string_view text, const Location& location) {
  const bool is_numeric = text.find_first_not_of("0123456789+-.? ") == std::string_view::npos;
  if (!is_numeric && text.find_first_of("[]") == std::string_view::npos) return std::string(text);
  int64_t extent = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), extent);
  if (error == std::errc::result_out_of_range) fail_input(location, "the dim {} is too large", text);
  if (error != std::errc() || end != text.end() || extent < 0) {
    fail_input(location, "expected a dim, which is a name or a whole number from 0, found {}", quote(text));
  }
  return extent;
}

TensorType read_fixed_type(const Json& json) {
  const DeclaredType declared = read_type(json);
  if (!declared.has_rank) fail_input(json.location, "a constant's dims must be numbers, found '...'");
  TensorType type{declared.dtype};
  for (const auto& dim : declared.dims) {
    if (const auto* name = std::get_if<std::string>(&dim)) {
      fail_input(json.location, "a constant's dims must be numbers, found {}", quote(*name));
    }
    type.shape.push_back(std::get<int64_t>(dim));
  }
  located(json.location, [&] { check_shape(type.shape); });
  return type;
}

void gather(const Json& json, size_t axis, Literal& literal) {
  if (axis == literal.shape.size()) {
    const auto special = special_float(json);
    if (!special && !json.as<Scalar>()) json.fail_expected("a number");
    literal.values.push_back(special ? Scalar::from_float(*special) : *json.as<Scalar>());
    return;
  }
  const Json::Array& items = json.array("a list");
  if (std::ssize(items) != literal.shape[axis]) {
    fail_input(json.location, "expected {} as in the first list, found {}", plural(literal.shape[axis], "element"),
               items.size());
  }
  for (const Json& item : items) gather(item, axis + 1, literal);
}

Tensor filled(const TensorType& type, const Tensor& element) {
  Tensor tensor(type);
  if (type.size() == 0 || element.at(0).bits() == 0) return tensor;
  constexpr int64_t kGroup = 8;  // So many elements of any dtype take whole bytes.
  const int64_t whole = type.size() / kGroup * kGroup, bytes = bytes_of(type.dtype, whole);
  for (int64_t i = 0; i < std::min(kGroup, whole); ++i) tensor.set(i, element.at(0));
  for (int64_t done = bytes_of(type.dtype, kGroup); done < bytes; done *= 2) {
    std::memcpy(tensor.mutable_data() + done, tensor.data(), std::min(done, bytes - done));
  }
  for (int64_t i = whole; i < type.size(); ++i) tensor.set(i, element.at(0));
  return tensor;
}

// Lists can't show the dims that follow a zero.
bool is_nested_as(const Shape& written, const Shape& shape) {
  const auto zero = std::ranges::find(shape, 0);
  return written == Shape(shape.begin(), zero == shape.end() ? zero : zero + 1);
}

Tensor read_from_archive(const Json& json, const std::string& path, const std::string& name, File& file) {
  auto archive = file.archives.find(path);
  if (archive == file.archives.end()) {
    Safetensors opened = located(json.find("file")->location, [&] { return read_safetensors(path); });
    archive = file.archives.emplace(path, std::move(opened)).first;
  }
  const Json* given = json.find("key");
  const std::string& key = given ? given->text("a tensor's name") : name;
  const Location& place = (given ? *given : json).location;
  if (const Tensor* tensor = located(place, [&] { return archive->second.find(key); })) return *tensor;
  std::vector<std::string> keys;
  for (const NamedTensor& entry : archive->second.tensors) keys.push_back(entry.name);
  fail_input(place, "{} has no tensor {}{}", quote(path), quote(key), suggestion(key, keys));
}

Tensor read_from_file(const Json& json, const std::string& name, File& file) {
  const Json& written = *json.find("file");
  const std::string path = file.resolve(written);
  if (path.ends_with(".safetensors")) return read_from_archive(json, path, name, file);
  if (!path.ends_with(".npy")) written.fail_expected("a .npy or .safetensors file");
  if (const Json* key = json.find("key")) fail_input(key->location, "a .npy file holds one tensor, so it has no keys");
  return located(written.location, [&] { return read_npy(path); });
}

}  // namespace

std::string File::resolve(const Json& name) {
  if (is_sealed) fail_input(name.location, "an op that a model defines can't name a file");
  ++files_named;
  const std::string& text = name.text("a file's path");
  if (text.empty() || text.find('\0') != std::string::npos) name.fail_expected("a file's path");
  const std::string joined = (std::filesystem::path(path).parent_path() / text).string();
  return joined == "-" ? "./-" : joined;
}

std::optional<double> special_float(const Json& json) {
  const auto* text = json.as<std::string>();
  if (text && *text == "nan") return NAN;
  if (text && *text == "inf") return INFINITY;
  if (text && *text == "-inf") return -INFINITY;
  return std::nullopt;
}

DeclaredType read_type(const Json& json) {
  constexpr std::string_view kWhat = "a type such as \"f32[2,3]\"";
  const std::string_view text = trimmed(json.text(kWhat));
  const size_t open = text.find('[');
  if (open == std::string_view::npos || !text.ends_with(']')) json.fail_expected(kWhat);
  DeclaredType type{read_dtype(trimmed(text.substr(0, open)), json.location)};
  const std::string_view dims = trimmed(text.substr(open + 1, text.size() - open - 2));
  if (dims == "...") return {.dtype = type.dtype, .has_rank = false};
  for (size_t start = 0; !dims.empty() && start <= dims.size();) {
    const size_t end = std::min(dims.find(',', start), dims.size());
    type.dims.push_back(read_dim(trimmed(dims.substr(start, end - start)), json.location));
    start = end + 1;
  }
  return type;
}

Literal read_literal(const Json& json) {
  Literal literal;
  for (const auto* list = json.as<Json::Array>(); list;
       list = list->empty() ? nullptr : list->front().as<Json::Array>()) {
    literal.shape.push_back(std::ssize(*list));
  }
  gather(json, 0, literal);
  located(json.location, [&] { check_shape(literal.shape); });
  return literal;
}

Tensor read_inline_tensor(const Json& json) {
  json.check_keys("a tensor", {"type", "values"});
  const TensorType type = read_fixed_type(json.at("type", "a tensor"));
  const Json& values = json.at("values", "a tensor");
  if (type.size() > kMaxInlineElements) {
    fail_input(json.location, "{} has over {} elements; keep it in a file or make it with ConstantOfShape",
               to_string(type), kMaxInlineElements);
  }
  const Literal literal = read_literal(values);
  const Tensor tensor = located(values.location, [&] { return to_tensor(literal, type.dtype); });
  if (literal.shape.empty()) return filled(type, tensor);
  if (literal.shape.size() == 1 && tensor.size() != type.size()) {
    fail_input(values.location, "expected {} for {}, found {}", plural(type.size(), "value"), to_string(type),
               tensor.size());
  }
  if (literal.shape.size() > 1 && !is_nested_as(literal.shape, type.shape)) {
    fail_input(values.location, "expected values nested as {}, found {}", to_string(type.shape),
               to_string(literal.shape));
  }
  return tensor.reshaped(type.shape);
}

Tensor read_tensor(const Json& json, const std::string& name, File& file) {
  json.check_keys("a tensor", {"type", "values", "file", "key"});
  if (!json.find("file")) return read_inline_tensor(json);
  if (const Json* values = json.find("values"))
    fail_input(values->location, "a tensor has 'file' or 'values', not both");
  Tensor tensor = read_from_file(json, name, file);
  const Json* stated = json.find("type");
  const TensorType type = stated ? read_fixed_type(*stated) : tensor.type();
  if (type == tensor.type()) return tensor;
  if (!is_small(type.dtype) || TensorType{numpy_dtype(type.dtype), type.shape} != tensor.type())
    fail_input(stated->location, "expected {}, but the file holds {}", to_string(type), to_string(tensor.type()));
  return located(stated->location, [&] { return converted_exactly(tensor, type.dtype); });
}

}  // namespace heddle::json
