#include "runtime/tensor/safetensors.h"

#include <algorithm>
#include <cctype>

#include <nlohmann/json.hpp>

#include "runtime/support/arithmetic.h"
#include "runtime/support/binary.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

// The format's names are ours in capitals.
std::string code_of(DType dtype) {
  std::string code(name_of(dtype));
  for (char& c : code) c = static_cast<char>(std::toupper(c));
  return code;
}

Json parse_header(ByteReader& reader) {
  const auto size = reader.read<uint64_t>();
  if (size > kMaxHeaderBytes) fail_input("not a .safetensors file: it doesn't start with the size of a header");
  const std::string_view text = reader.take(size).text();
  Json header = Json::parse(text.data(), text.data() + text.size(), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail_input("not a .safetensors file: its header isn't a JSON object");
  return header;
}

std::vector<int64_t> sizes(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_size = [](const Json& item) { return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX; };
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
    fail_input("expected '{}' to be a list of sizes", key);
  }
  return list->get<std::vector<int64_t>>();
}

Tensor parse_tensor(const Json& entry, const Bytes& data) {
  const auto code = entry.find("dtype");
  if (code == entry.end() || !code->is_string()) fail_input("expected 'dtype' to be a string");
  const std::optional<DType> dtype = parse_dtype(code->get<std::string>());
  if (!dtype) {
    fail_input("unsupported dtype {}; expected one of {}", quote(code->get<std::string>()),
               join(kDTypes, ", ", code_of));
  }
  const TensorType type{*dtype, sizes(entry, "shape")};
  check_shape(type.shape);
  const std::vector<int64_t> range = sizes(entry, "data_offsets");
  if (range.size() != 2 || range[1] - range[0] != type.bytes()) {
    fail_input("expected 'data_offsets' to span {} for {}, found {}", plural(type.bytes(), "byte"), to_string(type),
               to_string(range));
  }
  if (range[1] > std::ssize(data.span)) {
    fail_input("the file is truncated: expected {} of data, found {}", plural(range[1], "byte"), data.span.size());
  }
  return {type, data.slice(range[0], type.bytes())};
}

Metadata parse_metadata(const Json& entry) {
  if (entry.is_null()) return {};
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), std::mem_fn(&Json::is_string))) {
    fail_input("expected '{}' to map names to strings", kMetadataKey);
  }
  return entry.get<Metadata>();
}

// The format allows no gaps and no overlaps. This also catches a name that is given twice.
void check_coverage(const std::vector<NamedTensor>& tensors, const Bytes& data) {
  std::vector<std::pair<size_t, size_t>> ranges = {{data.span.size(), data.span.size()}};
  for (const auto& [name, tensor] : tensors) {
    const size_t begin = tensor.data() - data.span.data();
    ranges.emplace_back(begin, begin + tensor.type().bytes());
  }
  std::ranges::sort(ranges);
  size_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin < covered) fail_input("two tensors overlap at byte {} of the data", begin);
    if (begin > covered) fail_input("bytes {} to {} of the data belong to no tensor", covered, begin);
    covered = end;
  }
}

std::string json_string(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    fail_input("{} is not UTF-8, so a .safetensors file can't hold it", quote(text));
  }
}

}  // namespace

const Tensor* Safetensors::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(tensors, name, std::less(), &NamedTensor::name);
  return found != tensors.end() && found->name == name ? &found->tensor : nullptr;
}

Safetensors parse_safetensors(const Bytes& bytes) {
  ByteReader reader(bytes, "the file");
  const Json header = parse_header(reader);
  const Bytes data = reader.take(reader.remaining());
  Safetensors file;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == kMetadataKey) {
      file.metadata = parse_metadata(entry);
      continue;
    }
    try {
      file.tensors.push_back({name, parse_tensor(entry, data)});
    } catch (InputError& error) {
      error.message = fmt::format("tensor {}: {}", quote(name), error.message);
      throw;
    }
  }
  check_coverage(file.tensors, data);
  return file;
}

Safetensors read_safetensors(const std::string& path) { return parse_file(path, parse_safetensors); }

void write_safetensors(const std::string& path, const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  constexpr int64_t kDataAlignment = 64;
  // There is no padding between tensors, so the widest go first to keep every element aligned.
  std::multimap<int, const NamedTensor*, std::greater<>> by_width;
  for (const NamedTensor& each : tensors) by_width.emplace(size_of(each.tensor.dtype()), &each);

  std::vector<std::string> entries;
  if (!metadata.empty()) {
    const auto pair = [](const auto& item) { return json_string(item.first) + ":" + json_string(item.second); };
    entries.push_back(fmt::format(R"("{}":{{{}}})", kMetadataKey, join(metadata, ",", pair)));
  }
  std::vector<std::string_view> pieces(2);
  int64_t offset = 0;
  for (const auto& [width, each] : by_width) {
    if (each->name == kMetadataKey) fail_input("a .safetensors file can't hold a tensor named '{}'", kMetadataKey);
    const TensorType& type = each->tensor.type();
    entries.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json_string(each->name),
                                  code_of(type.dtype), to_string(type.shape), offset, offset + type.bytes()));
    offset += type.bytes();
    pieces.push_back(each->tensor.bytes().text());
  }

  std::string size, header = "{" + join(entries, ",") + "}";
  header.resize(round_up(sizeof(uint64_t) + header.size(), kDataAlignment) - sizeof(uint64_t), ' ');
  append_bytes(size, uint64_t{header.size()});
  pieces[0] = size;
  pieces[1] = header;
  write_file(path, pieces);
}

}  // namespace heddle
