#include "cli/files/inputs.h"

#include <algorithm>
#include <charconv>

#include "cli/files/file_kinds.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/frontend/onnx/reader.h"
#include "runtime/support/binary.h"
#include "runtime/support/text.h"
#include "runtime/tensor/elements.h"
#include "runtime/tensor/npy.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {
namespace {

std::vector<NamedTensor> parse_archive(const Bytes& bytes, const std::string& path) {
  return is_npz(path) ? parse_npz(bytes) : parse_safetensors(bytes).all();
}

Tensor read_from_archive(const std::string& path, const std::string& name) {
  return parse_file(path, [&](const Bytes& bytes) {
    std::vector<NamedTensor> tensors = pick_from_archive(bytes, path, {&name, 1});
    if (tensors.empty()) tensors = parse_archive(bytes, path);
    if (tensors.size() != 1)
      fail_input("it has {}, and none is named {}", plural(tensors.size(), "tensor"), quote(name));
    return tensors[0].tensor;
  });
}

bool is_written_out(std::string_view text) {
  double number = 0;
  const bool is_number = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
  return is_number || text == "true" || text == "false" || (text.starts_with('[') && !text.ends_with(".npy")) ||
         text.starts_with('{');
}

Tensor read_tensor(const std::string& source, const InputSpec& input) {
  if (source.empty()) fail_input("expected a file or values for the input {}, found nothing", quote(input.name));
  if (is_written_out(source)) return parse_json_tensor(source, "-i " + input.name, input.type.dtype);
  if (is_archive(source)) return read_from_archive(source, input.name);
  // A pipe has no extension.
  return parse_file(source, [&](const Bytes& bytes) {
    if (source.ends_with(".pb")) return parse_onnx_tensor(bytes, source).tensor;
    if (source.ends_with(".npy") || bytes.text().starts_with("\x93NUMPY")) return parse_npy(bytes);
    return parse_json_tensor(bytes.text(), source, input.type.dtype);
  });
}

// A name may hold '=' itself, so the longest that fits is taken.
const InputSpec* input_before_equals(std::string_view argument, std::span<const InputSpec> declared) {
  const InputSpec* best = nullptr;
  for (const InputSpec& input : declared) {
    if (argument.starts_with(input.name + "=") && (!best || input.name.size() > best->name.size())) best = &input;
  }
  return best;
}

[[noreturn]] void fail_unknown(std::string_view name, std::span<const InputSpec> declared, const Location& location) {
  std::vector<std::string> names, required;
  for (const InputSpec& input : declared) {
    names.push_back(input.name);
    if (!input.has_default) required.push_back(input.name);
  }
  std::string hint = suggestion(name, names);
  if (hint.empty()) hint = required.empty() ? "; it has no inputs" : "; its inputs are " + join(required, ", ", quote);
  fail_input(location, "the graph has no input named {}{}", quote(name), hint);
}

std::vector<NamedTensor> read_inputs(std::span<const std::string> arguments, std::span<const InputSpec> declared,
                                     bool cast) {
  std::vector<NamedTensor> inputs;
  const auto add = [&](const InputSpec& input, const Tensor& tensor, const std::string& source) {
    if (find_tensor(inputs, input.name)) fail_input("the input {} is given twice", quote(input.name));
    inputs.push_back(
        {input.name, fit_input(tensor, input, cast, is_written_out(source) ? Location() : in_file(source))});
  };
  for (const std::string& argument : arguments) {
    if (const InputSpec* input = input_before_equals(argument, declared)) {
      const std::string source = argument.substr(input->name.size() + 1);
      add(*input, read_tensor(source, *input), source);
    } else if (is_archive(argument)) {
      const auto parse = [&](const Bytes& bytes) { return parse_archive(bytes, argument); };
      for (const auto& [name, tensor] : parse_file(argument, parse))
        add(input_named(name, declared, in_file(argument)), tensor, argument);
    } else if (const size_t equals = argument.find('='); equals != std::string::npos) {
      fail_unknown(argument.substr(0, equals), declared, {});
    } else {
      fail_input("expected NAME=FILE, NAME=VALUES, or a .safetensors or .npz file, found {}", quote(argument));
    }
  }
  return inputs;
}

}  // namespace

bool Feed::has(std::string_view name) const {
  return find_tensor(inputs, name) || find_tensor(streams, name) || (!files.empty() && files.front().find(name));
}

bool Feed::is_carried(std::string_view input) const {
  return std::ranges::count(carries, input, &CarriedPair::input) > 0;
}

Feed read_feed(const InputOptions& options, std::span<const InputSpec> declared) {
  return {read_inputs(options.inputs, declared, options.cast), read_inputs(options.streams, declared, options.cast),
          read_inputs(options.constants, declared, options.cast)};
}

const InputSpec& input_named(std::string_view name, std::span<const InputSpec> declared, const Location& source) {
  const auto found = std::ranges::find(declared, name, &InputSpec::name);
  if (found == declared.end()) fail_unknown(name, declared, source);
  return *found;
}

void check_dtype(const TensorType& type, const InputSpec& input, bool cast, const Location& source) {
  const DType wanted = input.type.dtype;
  if (cast || type.dtype == wanted || type.dtype == numpy_dtype(wanted)) return;
  fail_input(source, "input {}: expected {}, found {}; --cast converts it", quote(input.name), name_of(wanted),
             to_string(type));
}

Tensor fit_input(const Tensor& tensor, const InputSpec& input, bool cast, const Location& source) {
  check_dtype(tensor.type(), input, cast, source);
  const DType wanted = input.type.dtype;
  if (cast || !is_small(wanted) || tensor.dtype() == wanted) return tensor.to(wanted);
  try {
    return converted_exactly(tensor, wanted);
  } catch (const InputError& error) {
    fail_input(source, "input {}: {}; --cast converts it", quote(input.name), error.message);
  }
}

bool is_archive(std::string_view path) { return has_extension(path, ".safetensors") || is_npz(path); }

bool is_npz(std::string_view path) { return has_extension(path, ".npz"); }

std::vector<NamedTensor> pick_from_archive(const Bytes& bytes, std::string_view path,
                                           std::span<const std::string> names) {
  if (is_npz(path)) return pick_from_npz(bytes, names);
  const Safetensors file = parse_safetensors(bytes);
  std::vector<NamedTensor> tensors;
  for (const std::string& name : names) {
    if (const Tensor* tensor = file.find(name)) tensors.push_back({name, *tensor});
  }
  return tensors;
}

const Tensor* find_tensor(std::span<const NamedTensor> tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  return found == tensors.end() ? nullptr : &found->tensor;
}

}  // namespace heddle::cli
