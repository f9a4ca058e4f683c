#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "compiler/frontend/json/reader.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

Flags ops_flags(Setup& setup) { return {{kInclude, &setup.request.includes}, {kPlugin, &setup.request.plugins}}; }

using Rows = std::vector<std::vector<std::string>>;

std::string marked(const Parameter& parameter) {
  return printable(parameter.name) + (parameter.arity == Arity::Optional ? "?"
                                      : parameter.arity == Arity::List   ? "*"
                                                                         : "");
}

std::string signature(const Op& op) {
  return fmt::format("({}) -> {}", join(op.inputs, ", ", marked), join(op.outputs, ", ", marked));
}

std::string accepted(const Op& op, const Parameter& parameter) {
  for (const Parameter& earlier : op.inputs) {
    if (&earlier == &parameter) break;
    if (parameter.group >= 0 && earlier.group == parameter.group) return "the dtype of " + printable(earlier.name);
  }
  if (parameter.dtypes.empty()) return "any dtype";
  return join(parameter.dtypes, " ", [](DType dtype) { return name_of(dtype); });
}

std::string describe(const Op& op) {
  std::string text = printable(op.name) + signature(op) + "\n";
  if (!op.doc.empty()) text += "\n" + printable(op.doc) + "\n";
  Rows inputs, attributes;
  for (const Parameter& input : op.inputs) inputs.push_back({"  " + marked(input), accepted(op, input)});
  for (const auto& [name, type, fallback, required] : op.attributes) {
    const bool has_default = !std::holds_alternative<std::monostate>(fallback);
    attributes.push_back({"  " + printable(name), std::string(name_of(type)),
                          has_default ? "default " + to_string(fallback)
                          : required  ? "required"
                                      : "optional"});
  }
  if (!inputs.empty()) text += "\nInputs:\n" + table(inputs, "ll");
  if (!attributes.empty()) text += "\nAttributes:\n" + table(attributes, "lll");
  if (op.location) text += fmt::format("\nDefined at {}\n", to_string(op.location));
  return text;
}

Outcome do_ops(Setup& setup, const Operands& operands) {
  Document document;
  for (const std::string& path : setup.request.includes) include_file(document, path);
  const Registry registry = start_compiling(setup, document, {}).module().registry;
  if (!operands.empty()) {
    print(describe(*registry.get(operands[0])));
    return Outcome::Success;
  }
  Rows rows;
  for (const auto& [name, op] : registry.all()) rows.push_back({printable(name), signature(*op)});
  print(table(rows, "ll"));
  return Outcome::Success;
}

}  // namespace

Action ops_command() { return make_action(ops_flags, do_ops); }

}  // namespace heddle::cli
