#include "compiler/ops/custom/plugin.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "compiler/ops/custom/survey.h"
#include "runtime/plugin/call.h"
#include "runtime/plugin/plugins.h"
#include "runtime/support/escape.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// Nothing may be thrown through the plugin's frames, so its answers are only kept here, and checked afterwards.
struct Reply : heddle_reply {
  std::vector<std::optional<Shape>> shapes;  // Nothing for one that can't be read.
  std::vector<uint32_t> dtypes;

  Reply() : heddle_reply{keep_shape, keep_dtype} {}

  static void keep_shape(heddle_reply* reply, size_t rank, const int64_t* shape) {
    const bool is_readable = rank <= kMaxRank && (shape || rank == 0);
    static_cast<Reply*>(reply)->shapes.push_back(is_readable ? std::optional(Shape(shape, shape + rank))
                                                             : std::nullopt);
  }
  static void keep_dtype(heddle_reply* reply, heddle_dtype dtype) {
    // C allows any number here, and C++ doesn't.
    std::memcpy(&static_cast<Reply*>(reply)->dtypes.emplace_back(), &dtype, sizeof dtype);
  }
};

HostCall::Attribute for_host(const Attribute& attribute) {
  HostCall::Attribute host;
  std::visit(Overloaded{[&](int64_t number) { host.ints = {number}; }, [&](double number) { host.floats = {number}; },
                        [&](const std::string& text) { host.strings = {text}; },
                        [&](const std::vector<int64_t>& list) { host.ints = list; },
                        [&](const std::vector<double>& list) { host.floats = list; },
                        [&](const std::vector<std::string>& list) { host.strings = list; },
                        [](const auto&) {}},  // It is not set: a custom op's attributes have no other types.
             attribute);
  return host;
}

void check_count(size_t found, size_t expected, std::string_view noun) {
  if (found == expected) return;
  fail_input("the plugin gave {}; expected {}, one for each output that is not in-place", plural(found, noun),
             expected);
}

TypeAnswer ask_about(const HostCall& call, const OpSpec& spec) {
  const heddle_op& op = *spec.plugin;
  const PluginCall view(call);
  Reply reply;
  for (const auto callback : {op.shapes, op.dtypes}) {
    const char* message = callback ? callback(view.get(), &reply) : nullptr;
    if (message) return {.refusal = printable(message)};
  }
  const size_t expected = std::ranges::count(spec.outputs, std::optional<size_t>(), &Parameter::in_place);
  if (op.shapes) check_count(reply.shapes.size(), expected, "shape");
  if (op.dtypes) check_count(reply.dtypes.size(), expected, "dtype");

  std::vector<PartialType> types(spec.outputs.size());
  for (size_t i = 0, next = 0; i < types.size(); ++i) {
    if (spec.outputs[i].in_place) continue;
    if (op.shapes && !reply.shapes[next])
      fail_input("the plugin gave a shape that is NULL or has over {} dims", kMaxRank);
    if (op.dtypes && reply.dtypes[next] >= kDTypes.size())
      fail_input("the plugin gave the unknown dtype {}", reply.dtypes[next]);
    if (op.shapes) {
      check_shape(*reply.shapes[next]);
      types[i].shape = dims_of(*reply.shapes[next]);
    }
    if (op.dtypes) types[i].dtype = kDTypes[reply.dtypes[next]];
    ++next;
  }
  return {std::move(types)};
}

}  // namespace

HostCall host_call_for(const Expansion& node, const OpSpec& spec) {
  HostCall call{.op = spec.name, .definition = definition_checksum(*spec.plugin)};
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    call.input_counts.push_back(static_cast<int32_t>(node.list(i).size()));
    for (const Value* input : node.list(i))
      call.tensors.push_back({input->type.capacity(), {.index = input->position}});
  }
  for (const AttributeParameter& attribute : spec.attributes)
    call.attributes.push_back(for_host(node.attribute(attribute.name)));
  return call;
}

std::vector<PartialType> ask_plugin(Expansion& node, const OpSpec& spec) {
  if (!spec.plugin->shapes && !spec.plugin->dtypes) return std::vector<PartialType>(spec.outputs.size());
  HostCall call = host_call_for(node, spec);
  return survey_types(node, [&](const std::vector<Shape>& shapes) {
    for (HostCall::Operand& tensor : call.tensors) tensor.type.shape = shapes[tensor.slice.index];
    return ask_about(call, spec);
  });
}

}  // namespace heddle
