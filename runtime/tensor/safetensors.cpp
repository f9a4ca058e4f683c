#include "runtime/tensor/safetensors.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "runtime/support/arithmetic.h"
#include "runtime/support/binary.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
// The format has no integers of less than a byte, and no tensor that ends within one. We write such a tensor's bytes as
// a U8, and its type in the metadata, under this and its name.
constexpr std::string_view kTypePrefix = "heddle.type.";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

std::string_view code_of(DType dtype) { return facts_of(dtype).safetensors_name; }

TensorType written_type(const TensorType& type) {
  const bool is_native = !code_of(type.dtype).empty() && type.size() * bits_of(type.dtype) % 8 == 0;
  return is_native ? type : TensorType{DType::U8, {type.bytes()}};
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

// Adds an entry to the file, and returns its part of the data.
Bytes add_entry(Safetensors& file, const std::string& name, const Json& entry, const Bytes& data) {
  const auto code = entry.find("dtype");
  if (code == entry.end() || !code->is_string()) fail_input("expected 'dtype' to be a string");
  const std::string& text = code->get_ref<const std::string&>();
  const auto known = std::ranges::find(kDTypes, text, code_of);
  const std::optional<DType> dtype = known != kDTypes.end() && !text.empty() ? *known : parse_dtype(text);
  const TensorType type{dtype.value_or(DType::U8), sizes(entry, "shape")};
  check_shape(type.shape);
  const std::vector<int64_t> range = sizes(entry, "data_offsets");
  if (dtype && (range.size() != 2 || range[1] - range[0] != type.bytes())) {
    fail_input("expected 'data_offsets' to span {} for {}, found {}", plural(type.bytes(), "byte"), to_string(type),
               to_string(range));
  }
  if (range.size() != 2 || range[1] < range[0])
    fail_input("expected 'data_offsets' to be a start and an end, found {}", to_string(range));
  if (range[1] > std::ssize(data.span)) {
    fail_input("the file is truncated: expected {} of data, found {}", plural(range[1], "byte"), data.span.size());
  }
  Bytes own = data.slice(range[0], range[1] - range[0]);
  if (dtype) {
    file.tensors.push_back({name, {type, own}});
  } else {
    file.unsupported.emplace(name, text);
  }
  return own;
}

[[noreturn]] void fail_unsupported(std::string_view name, std::string_view code) {
  std::vector<std::string> codes;
  for (const DType dtype : kDTypes) {
    if (!code_of(dtype).empty()) codes.emplace_back(code_of(dtype));
  }
  fail_input("tensor {}: unsupported dtype {}; expected one of {}", quote(name), quote(code), join(codes, ", "));
}

Tensor with_written_type(const Tensor& bytes, std::string_view text) {
  const size_t open = std::min(text.find('['), text.size());
  const std::optional<DType> dtype = parse_dtype(text.substr(0, open));
  if (!dtype) fail_input("expected the metadata to give a type such as \"u4[2,3]\", found {}", quote(text));
  const Json shape = Json::parse(text.substr(open), nullptr, /*allow_exceptions=*/false);
  const TensorType type{*dtype, sizes(Json{{"shape", shape}}, "shape")};
  check_shape(type.shape);
  if (written_type(type) != bytes.type())
    fail_input("the metadata says that it is {}, but the file holds {}", to_string(type), to_string(bytes.type()));
  return {type, bytes.bytes()};
}

void restore_types(Safetensors& file) {
  for (NamedTensor& each : file.tensors) {
    const auto entry = file.metadata.extract(std::string(kTypePrefix) + each.name);
    if (!entry) continue;
    each.tensor = with_prefix("tensor " + quote(each.name) + ": ",
                              [&] { return with_written_type(each.tensor, entry.mapped()); });
  }
}

Metadata parse_metadata(const Json& entry) {
  if (entry.is_null()) return {};
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), std::mem_fn(&Json::is_string))) {
    fail_input("expected '{}' to map names to strings", kMetadataKey);
  }
  return entry.get<Metadata>();
}

// The format allows no gaps and no overlaps. This also catches a name that is given twice.
void check_coverage(const std::vector<Bytes>& parts, const Bytes& data) {
  std::vector<std::pair<size_t, size_t>> ranges = {{data.span.size(), data.span.size()}};
  for (const Bytes& part : parts) {
    const size_t begin = part.span.data() - data.span.data();
    ranges.emplace_back(begin, begin + part.span.size());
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
  if (const auto other = unsupported.find(name); other != unsupported.end()) fail_unsupported(name, other->second);
  const auto found = std::ranges::lower_bound(tensors, name, std::less(), &NamedTensor::name);
  return found != tensors.end() && found->name == name ? &found->tensor : nullptr;
}

const std::vector<NamedTensor>& Safetensors::all() const {
  if (!unsupported.empty()) fail_unsupported(unsupported.begin()->first, unsupported.begin()->second);
  return tensors;
}

Safetensors parse_safetensors(const Bytes& bytes) {
  ByteReader reader(bytes, "the file");
  const Json header = parse_header(reader);
  const Bytes data = reader.take(reader.remaining());
  Safetensors file;
  std::vector<Bytes> parts;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == kMetadataKey) {
      file.metadata = parse_metadata(entry);
      continue;
    }
    parts.push_back(with_prefix("tensor " + quote(name) + ": ", [&] { return add_entry(file, name, entry, data); }));
  }
  check_coverage(parts, data);
  restore_types(file);
  return file;
}

Safetensors read_safetensors(const std::string& path) { return parse_file(path, parse_safetensors); }

void write_safetensors(const std::string& path, const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  StagedFiles files;
  stage_safetensors(files, path, tensors, metadata);
  files.commit();
}

void stage_safetensors(StagedFiles& files, const std::string& path, const std::vector<NamedTensor>& tensors,
                       const Metadata& metadata) {
  constexpr int64_t kDataAlignment = 64;
  // There is no padding between tensors, so the widest go first to keep every element aligned.
  std::multimap<int, const NamedTensor*, std::greater<>> by_width;
  for (const NamedTensor& each : tensors) by_width.emplace(size_of(each.tensor.dtype()), &each);

  Metadata notes = metadata;
  for (const auto& [name, tensor] : tensors) {
    if (written_type(tensor.type()) != tensor.type()) notes[std::string(kTypePrefix) + name] = to_string(tensor.type());
  }
  std::vector<std::string> entries;
  if (!notes.empty()) {
    const auto pair = [](const auto& item) { return json_string(item.first) + ":" + json_string(item.second); };
    entries.push_back(fmt::format(R"("{}":{{{}}})", kMetadataKey, join(notes, ",", pair)));
  }
  std::vector<std::string_view> pieces(2);
  int64_t offset = 0;
  for (const auto& [width, each] : by_width) {
    if (each->name == kMetadataKey) fail_input("a .safetensors file can't hold a tensor named '{}'", kMetadataKey);
    const TensorType type = written_type(each->tensor.type());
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
  files.add(path, pieces);
}

}  // namespace heddle
