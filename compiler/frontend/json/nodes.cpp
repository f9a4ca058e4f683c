#include <algorithm>

#include "compiler/expr/parser.h"
#include "compiler/frontend/json/sections.h"

namespace heddle::json {
namespace {

bool is_text(const Json& json) { return json.as<std::string>() != nullptr; }

bool is_exact_integer(const Json& json) {
  const Scalar* number = json.as<Scalar>();
  return number && (number->dtype() == DType::I64 || number->dtype() == DType::Bool);
}

double read_float(const Json& json) {
  if (const auto special = special_float(json)) return *special;
  if (!json.as<Scalar>()) json.fail_expected("a number");
  return json.as<Scalar>()->as_float();
}

template <class Read>
auto read_each(const Json::Array& items, Read read) {
  std::vector<decltype(read(items[0]))> results;
  results.reserve(items.size());
  for (const Json& item : items) results.push_back(read(item));
  return results;
}

class NodeReader {
 public:
  NodeReader(Dollar dollar, File& file) : dollar_(dollar), file_(file) {}

  std::vector<NodeSpec> nodes(const Json& json) {
    return read_each(json.array("a list of nodes"), [&](const Json& item) { return node(item); });
  }

 private:
  NodeSpec node(const Json& json) {
    json.check_keys("a node", {"op", "inputs", "outputs", "attrs", "scope", "opset", "name", "doc"});
    NodeSpec spec{.op = json.at("op", "a node").text("an op's name"),
                  .opset = read_opset(json, file_.opset),
                  .name = read_optional_text(json, "name"),
                  .scope = read_optional_text(json, "scope"),
                  .location = json.location};
    read_optional_text(json, "doc");
    if (const Json* inputs = json.find("inputs")) spec.inputs = operands(inputs->array("a list of operands"));
    spec.outputs = read_each(json.at("outputs", "a node").array("a list of names"), output);
    if (const Json* attributes = json.find("attrs")) {
      for (const Json::Member& member : attributes->object("an object of attributes")) {
        spec.attributes.push_back(attribute(member));
      }
    }
    return spec;
  }

  static OutputName output(const Json& json) {
    if (json.is_null()) return "";
    const auto* list = json.as<Json::Array>();
    if (!list) return json.text("a name");
    return read_each(*list, [](const Json& item) { return read_name(item).name; });
  }

  bool computes(const Json& json) const {
    const auto* text = json.as<std::string>();
    return dollar_ == Dollar::Computes && text && text->starts_with('$') && !text->starts_with("$$");
  }

  Json unescaped(Json json) const {
    auto* text = std::get_if<std::string>(&json.value);
    if (dollar_ == Dollar::Computes && text && text->starts_with("$$")) text->erase(0, 1);
    if (auto* list = std::get_if<Json::Array>(&json.value)) {
      for (Json& item : *list) item = unescaped(std::move(item));
    }
    return json;
  }

  // A `$` string, or a list with one in it.
  Expression computed(const Json& json) const {
    if (computes(json)) return parse_expression(*json.as<std::string>(), json.location, 1);
    if (const auto* list = json.as<Json::Array>()) {
      return {.kind = Expression::Kind::List,
              .operands = read_each(*list, [&](const Json& item) { return computed(item); }),
              .location = json.location};
    }
    if (!is_text(json)) return read_expression(json);
    return {.kind = Expression::Kind::Text, .text = *unescaped(json).as<std::string>(), .location = json.location};
  }

  bool has_expression(const Json& json) const {
    const auto* list = json.as<Json::Array>();
    return list ? std::ranges::any_of(*list, [&](const Json& item) { return has_expression(item); }) : computes(json);
  }

  std::vector<OperandSpec> operands(const Json::Array& items) {
    return read_each(items, [&](const Json& item) { return operand(item); });
  }

  OperandSpec operand(const Json& json) {
    const auto is_tensor = [&](const Json& item) {
      return item.as<Json::Object>() || (is_text(item) && !computes(item));
    };
    OperandSpec spec{.location = json.location};
    const auto* list = json.as<Json::Array>();
    if (list && std::ranges::any_of(*list, is_tensor)) {
      spec.value = operands(*list);
    } else if (has_expression(json)) {
      spec.value = std::make_shared<const Expression>(computed(json));
    } else if (is_text(json)) {
      if (!json.as<std::string>()->empty()) spec.value = *unescaped(json).as<std::string>();
    } else if (json.as<Json::Object>()) {
      spec.value = read_tensor(json, "", file_);
    } else if (!json.is_null()) {
      spec.value = read_literal(json);
    }
    return spec;
  }

  AttributeSpec attribute(const Json::Member& member) {
    const Json& json = member.value;
    AttributeSpec spec{.name = member.key, .location = member.location};
    if (has_expression(json)) {
      spec.value = std::make_shared<const Expression>(computed(json));
    } else if (json.as<Json::Object>() && json.find("nodes")) {
      spec.value = std::make_shared<const GraphSpec>(graph(json));
    } else {
      spec.value = read_attribute(unescaped(json), member.key, file_);
    }
    return spec;
  }

  GraphSpec graph(const Json& json) {
    json.check_keys("a graph", {"inputs", "nodes", "outputs", "name", "doc"});
    GraphSpec spec;
    if (const Json* inputs = json.find("inputs")) spec.inputs = read_each(inputs->array("a list of names"), read_name);
    spec.nodes = nodes(json.at("nodes", "a graph"));
    spec.outputs = read_each(json.at("outputs", "a graph").array("a list of names"), read_name);
    return spec;
  }

  Dollar dollar_;
  File& file_;
};

}  // namespace

Expression read_expression(const Json& json) {
  if (const Scalar* number = json.as<Scalar>()) {
    if (number->dtype() == DType::U64) json.fail_expected("a number that fits i64");
    return {.kind = Expression::Kind::Number, .number = *number, .location = json.location};
  }
  if (const auto* list = json.as<Json::Array>()) {
    return {.kind = Expression::Kind::List, .operands = read_each(*list, read_expression), .location = json.location};
  }
  return parse_expression(json.text("an expression"), json.location);
}

Attribute read_attribute(const Json& json, const std::string& name, File& file) {
  if (json.is_null()) return {};
  if (is_text(json)) return *json.as<std::string>();
  if (is_exact_integer(json)) return json.as<Scalar>()->as_int();
  if (json.as<Json::Object>()) return read_tensor(json, name, file);
  const auto* list = json.as<Json::Array>();
  if (!list) return read_float(json);
  if (std::ranges::all_of(*list, is_exact_integer)) {
    return read_each(*list, [](const Json& item) { return item.as<Scalar>()->as_int(); });
  }
  if (std::ranges::all_of(*list, is_text)) {
    return read_each(*list, [](const Json& item) { return *item.as<std::string>(); });
  }
  return read_each(*list, read_float);
}

int read_opset(const Json& object, int otherwise) {
  const Json* given = object.find("opset");
  if (!given) return otherwise;
  const std::string what = fmt::format("an opset from 1 to {}", kLatestOpset);
  const int64_t opset = given->integer(what);
  if (opset < 1 || opset > kLatestOpset) given->fail_expected(what);
  return static_cast<int>(opset);
}

NameSpec read_name(const Json& json) {
  if (json.text("a name").empty()) json.fail_expected("a name");
  return {json.text("a name"), json.location};
}

std::string read_optional_text(const Json& object, std::string_view key) {
  const Json* found = object.find(key);
  return found ? found->text("a string") : "";
}

std::vector<NodeSpec> read_nodes(const Json& json, Dollar dollar, File& file) {
  return NodeReader(dollar, file).nodes(json);
}

}  // namespace heddle::json
