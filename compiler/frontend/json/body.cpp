// Reads a custom op's `body`.
#include <algorithm>
#include <utility>

#include "compiler/document/instantiate.h"
#include "compiler/expr/parser.h"
#include "compiler/frontend/json/sections.h"

namespace heddle::json {
namespace {

// A node that defines a name again reads its old value. To a node, that is what the name means in a `$` expression.
void read_old_values(std::vector<OperandSpec>& operands, const std::vector<std::string_view>& outputs) {
  for (OperandSpec& operand : operands) {
    if (auto* list = std::get_if<std::vector<OperandSpec>>(&operand.value)) read_old_values(*list, outputs);
    const auto* name = std::get_if<std::string>(&operand.value);
    if (!name || std::ranges::count(outputs, *name) == 0) continue;
    operand.value = std::make_shared<const Expression>(
        Expression{.kind = Expression::Kind::Name, .text = *name, .location = operand.location});
  }
}

Body read_steps(const Json& json, bool is_in_choice, File& file) {
  Body body;
  for (const Json& entry : json.array("a list of nodes")) {
    const bool is_object = entry.as<Json::Object>() != nullptr;
    if (const auto* text = entry.as<std::string>()) {
      body.push_back({parse_statement(*text, entry.location)});
    } else if (is_object && entry.find("when")) {
      entry.check_keys("a choice", {"when", "then", "else", "doc"});
      BodyChoice choice{read_expression(*entry.find("when")), read_steps(entry.at("then", "a choice"), true, file)};
      if (const Json* otherwise = entry.find("else")) choice.otherwise = read_steps(*otherwise, true, file);
      body.push_back({std::move(choice)});
    } else if (const Json* conditions = is_object ? entry.find("requires") : nullptr) {
      entry.check_keys("a list of requirements", {"requires", "doc"});
      for (const Json& each : conditions->array("a list of expressions")) body.push_back({read_expression(each)});
    } else {
      using Run = std::vector<NodeSpec>;
      NodeSpec node = std::move(read_nodes({Json::Array{entry}}, Dollar::Computes, file)[0]);
      if (is_in_choice) read_old_values(node.inputs, outputs_of(node));
      if (is_in_choice || body.empty() || !body.back().as<Run>()) body.push_back({Run()});
      std::get<Run>(body.back().what).push_back(std::move(node));
    }
  }
  return body;
}

}  // namespace

Body read_body(const Json& json, File& file) { return read_steps(json, false, file); }

}  // namespace heddle::json
