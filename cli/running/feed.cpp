#include "cli/running/feed.h"

#include <algorithm>

#include "cli/running/carries.h"
#include "runtime/program/inspect.h"
#include "runtime/state_file.h"
#include "runtime/steps.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

void take_carried_values(const std::string& state, Feed& feed) {
  for (NamedTensor& saved : read_state(state).carried) {
    if (!feed.is_carried(saved.name)) continue;  // Loading the state refuses it.
    if (!feed.files.empty() && feed.files.front().find(saved.name)) continue;
    std::erase_if(feed.inputs, [&](const NamedTensor& input) { return input.name == saved.name; });
    feed.inputs.push_back(std::move(saved));
  }
}

Feed read_whole_feed(const InputOptions& options, std::span<const InputSpec> declared,
                     const std::vector<std::string>& outputs) {
  Feed feed = read_feed(options, declared);
  feed.carries = pair_carries(options.carries, outputs, declared);
  for (const auto& [output, input] : feed.carries) {
    if (find_tensor(feed.streams, input)) fail_input("the input {} can't be both carried and streamed", quote(input));
    if (find_tensor(feed.constants, input)) fail_input("the input {} can't be both carried and constant", quote(input));
  }
  std::vector<StepFile> files = list_step_files(options.each, declared, options.cast);
  for (StepFile& file : files) {
    std::erase_if(file.types, [&](const NamedType& input) {
      // A flag gives only the first value of a carried input, so a later file may start it anew.
      if (feed.is_carried(input.name) && &file != &files.front()) return false;
      return feed.has(input.name) || find_tensor(feed.constants, input.name);
    });
  }
  feed.files = std::move(files);
  if (!feed.carries.empty() && !options.state.empty()) take_carried_values(options.state, feed);
  return feed;
}

bool is_left_out(const Port& port, const Feed& feed, const std::vector<NamedType>& given) {
  return !feed.is_carried(port.name) && std::ranges::count(given, port.name, &NamedType::name) == 0;
}

// A requirement's error points into the graph, so the file goes in a note.
void check_file(const Program& program, const std::vector<NamedType>& given, const StepFile& file) {
  try {
    check_input_types(program, given);
  } catch (InputError& error) {
    if (error.location) error.notes.push_back({.message = "for the inputs in " + quote(file.path)});
    if (!error.location) error.location = in_file(file.path);
    throw;
  }
}

// Calls visit(size, axis) for each dim of the port that is one size by itself.
template <class Visit>
void for_each_size(const Program& program, const Port& port, Visit visit) {
  for (size_t axis = 0; axis < port.dims.size(); ++axis) {
    if (port.is_fixed(axis)) continue;
    const SizeFormula& formula = program.formulas[port.dims[axis].value.formula];
    if (formula.op == SizeFormula::Op::Size) visit(formula.value, axis);
  }
}

}  // namespace

Feed read_step_feed(const InputOptions& options, const Document& document) {
  std::vector<std::string> outputs;
  for (const NameSpec& output : document.outputs) outputs.push_back(output.name);
  Feed feed = read_whole_feed(options, document.inputs, outputs);
  // A carried input that has a default starts from it.
  for (const InputSpec& input : document.inputs) {
    if (!input.has_default || !feed.is_carried(input.name) || feed.has(input.name)) continue;
    const auto constant = std::ranges::find(document.constants, input.name, &ConstantSpec::name);
    if (constant != document.constants.end()) feed.inputs.push_back({input.name, constant->tensor});
  }
  return feed;
}

Feed read_step_feed(const InputOptions& options, const Program& program) {
  std::vector<InputSpec> declared;
  for (const Port& port : program.inputs) declared.push_back({port.name, {port.type.dtype}});
  std::vector<std::string> outputs;
  for (const Port& port : program.outputs) outputs.push_back(port.name);
  return read_whole_feed(options, declared, outputs);
}

std::vector<NamedType> given_types(const Feed& feed, size_t file) {
  std::vector<NamedType> types;
  for (const auto& [name, tensor] : feed.inputs) {
    if (file == 0 || !feed.is_carried(name)) types.push_back({name, tensor.type()});
  }
  for (const NamedTensor& stream : feed.streams) types.push_back({stream.name, slice_for_step(stream, 0).type()});
  if (!feed.files.empty()) types.insert(types.end(), feed.files[file].types.begin(), feed.files[file].types.end());
  return types;
}

void fail_missing_input(const std::string& name, const Feed& feed, size_t file) {
  if (feed.files.empty())
    fail_input("the input {} has no value; give it one with -i NAME=FILE, or use --random SEED", quote(name));
  fail_input(in_file(feed.files[file].path), "the input {} has no value; put it in this file, or give it with -i",
             quote(name));
}

void check_feed(const Feed& feed, const Program& program, bool has_random) {
  const auto is_port = [&](const std::string& name) {
    return std::ranges::count(program.inputs, name, &Port::name) > 0;
  };
  for (const NamedTensor& stream : feed.streams) {
    if (find_tensor(feed.inputs, stream.name) || !is_port(stream.name))
      fail_input("the input {} is given twice", quote(stream.name));
  }
  for (size_t file = 0; file < std::max<size_t>(feed.files.size(), 1); ++file) {
    std::vector<NamedType> given = given_types(feed, file);
    for (const Port& port : program.inputs) {
      if (!has_random && is_left_out(port, feed, given)) fail_missing_input(port.name, feed, file);
    }
    // --const wins over -i.
    std::erase_if(given, [&](const NamedType& input) { return find_tensor(feed.constants, input.name); });
    // The flags' inputs come first, so that no file is blamed for them.
    const size_t own = feed.files.empty() ? 0 : feed.files[file].types.size();
    if (file == 0) check_input_types(program, std::span(given).first(given.size() - own));
    if (own > 0) check_file(program, given, feed.files[file]);
  }
}

std::vector<NamedType> types_to_fill(const Feed& feed, const Program& program, size_t file) {
  const std::vector<NamedType> given = given_types(feed, file);
  std::vector<const Port*> left;
  for (const Port& port : program.inputs) {
    if (is_left_out(port, feed, given)) left.push_back(&port);
  }
  SizeValues sizes(program);
  for (const Port* port : left)
    for_each_size(program, *port, [&](size_t size, size_t) { sizes.set(size, program.sizes[size].usual); });
  for (const auto& [name, type] : given) {
    const auto port = std::ranges::find(program.inputs, name, &Port::name);
    if (port == program.inputs.end()) continue;
    for_each_size(program, *port, [&](size_t size, size_t axis) { sizes.set(size, type.shape[axis]); });
  }
  sizes.update();
  std::vector<NamedType> types;
  for (const Port* port : left) {
    TensorType& type = types.emplace_back(port->name, port->type).type;
    for (size_t axis = 0; axis < port->dims.size(); ++axis) {
      const int64_t most = type.shape[axis];
      type.shape[axis] = std::clamp(sizes.value_or(port->dims[axis].value, most), port->low(axis), most);
    }
  }
  return types;
}

}  // namespace heddle::cli
