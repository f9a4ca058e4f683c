#include <algorithm>
#include <set>
#include <utility>

#include "compiler/expr/parser.h"
#include "compiler/frontend/json/printer.h"
#include "compiler/frontend/json/sections.h"
#include "runtime/include/heddle/plugin.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"

namespace heddle::json {
namespace {

std::vector<Expression> read_expressions(const Json& json) {
  json.array("a list of expressions");
  return read_expression(json).operands;
}

AttributeType read_attribute_type(const Json& json) {
  std::vector<std::string> names;
  for (int number = 0; number <= static_cast<int>(AttributeType::Strings); ++number) {
    const auto type = static_cast<AttributeType>(number);
    if (name_of(type) == json.text("an attribute's type")) return type;
    names.emplace_back(name_of(type));
  }
  json.fail_expected("one of " + join(names, ", "));
}

size_t position_of(const std::vector<Parameter>& parameters, const NameSpec& name, std::string_view kind) {
  const auto found = std::ranges::find(parameters, name.name, &Parameter::name);
  if (found != parameters.end()) return found - parameters.begin();
  std::vector<std::string> names;
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  fail_input(name.location, "the op has no {} {}{}", kind, quote(name.name), suggestion(name.name, names));
}

std::vector<Expression> read_launch_dims(const Json& json) {
  std::vector<Expression> dims = read_expressions(json);
  if (dims.size() > 3) fail_input(json.location, "expected at most 3 sizes, found {}", dims.size());
  return dims;
}

std::shared_ptr<const Source> read_ptx(const Json& kernel, File& file, const heddle_op* plugin) {
  if (plugin) {
    if (kernel.find("ptx") || !plugin->ptx)
      fail_input(kernel.location, "a plugin gives a kernel's PTX in heddle_op.ptx");
    return decode_source(file.path + ".ptx", plugin->ptx);
  }
  const Json& name = kernel.at("ptx", "a kernel");
  if (const auto* lines = name.as<Json::Array>()) {
    const auto line = [](const Json& each) { return each.text("a line of PTX") + "\n"; };
    return decode_source(to_string(name.location), join(*lines, "", line));
  }
  const std::string path = file.resolve(name);
  return located(name.location, [&] { return decode_source(path, read_file(path).text()); });
}

ptx::Entry find_entry(const ptx::Interface& interface, const NameSpec& name) {
  const auto found = std::ranges::find(interface.entries, name.name, &ptx::Entry::name);
  if (found != interface.entries.end()) return *found;
  const std::string names = join(interface.entries, ", ", [](const ptx::Entry& entry) { return quote(entry.name); });
  fail_input(name.location, "the PTX has no entry {}; it has {}", quote(name.name), names.empty() ? "none" : names);
}

KernelSpec read_kernel(const Json& json, File& file, const heddle_op* plugin) {
  constexpr std::string_view kWhat = "a kernel";
  json.check_keys(kWhat, {"ptx", "entry", "grid", "block", "cluster", "cooperative", "shared", "args"});
  const std::shared_ptr<const Source> text = read_ptx(json, file, plugin);
  const ptx::Interface interface = located(json.location, [&] { return ptx::read_interface(text); });
  const Json& arguments = json.at("args", kWhat);
  KernelSpec kernel{.ptx = text,
                    .target = interface.target,
                    .entry = find_entry(interface, read_name(json.at("entry", kWhat))),
                    .grid = read_launch_dims(json.at("grid", kWhat)),
                    .block = read_launch_dims(json.at("block", kWhat)),
                    .arguments = read_expressions(arguments),
                    .location = json.location};
  if (const Json* shared = json.find("shared")) kernel.shared = read_expression(*shared);
  if (const Json* cluster = json.find("cluster")) kernel.cluster = read_launch_dims(*cluster);
  if (const Json* cooperative = json.find("cooperative")) kernel.is_cooperative = cooperative->boolean();
  if (const auto& parameters = kernel.entry.parameters; parameters.size() != kernel.arguments.size()) {
    fail_input(arguments.location, "{} takes {} ({}), found {}", quote(kernel.entry.name),
               plural(parameters.size(), "argument"),
               join(parameters, ", ", [](const ptx::Parameter& parameter) { return parameter.type; }),
               kernel.arguments.size());
  }
  return kernel;
}

class OpReader {
 public:
  OpReader(File& file, const heddle_op* plugin) : file_(file), op_{.plugin = plugin} {}

  OpSpec read(const Json::Member& member) {
    const Json& json = member.value;
    json.check_keys("an op", {"inputs", "attrs", "outputs", "compute", "body", "kernel", "requires", "infer", "inplace",
                              "side_effect", "grad", "graph", "opset", "name", "doc"});
    if (member.key.empty()) fail_input(member.location, "an op's name can't be empty");
    op_.name = member.key;
    op_.doc = read_optional_text(json, "doc");
    op_.location = member.location;
    if (const Json* graph = json.find("graph")) fail_input(graph->location, "this op can't be a graph file");
    const int outer_opset = std::exchange(file_.opset, read_opset(json, file_.opset)), files_before = file_.files_named;
    read_optional_text(json, "name");
    read_signature(json);
    if (const Json* conditions = json.find("requires")) op_.requirements = read_expressions(*conditions);
    if (const Json* infer = json.find("infer")) read_infer(*infer);
    if (const Json* in_place = json.find("inplace")) read_in_place(*in_place);
    if (const Json* side_effect = json.find("side_effect")) op_.side_effect = side_effect->boolean();
    read_implementations(json);
    if (const Json* grad = json.find("grad")) {
      op_.grad = read_nodes(*grad, Dollar::Computes, file_);
      op_.grad_location = grad->location;
    }
    keep_text(json, file_.files_named - files_before);
    file_.opset = outer_opset;
    return std::move(op_);
  }

 private:
  // The PTX takes the place of its file's name.
  void keep_text(Json json, int files_named) {
    auto& members = std::get<Json::Object>(json.value);
    std::erase_if(members, [](const Json::Member& member) { return member.key == "opset"; });
    if (op_.kernel && !op_.plugin) {
      auto& kernel = std::get<Json::Object>(std::ranges::find(members, "kernel", &Json::Member::key)->value.value);
      Json& ptx = std::ranges::find(kernel, "ptx", &Json::Member::key)->value;
      files_named -= ptx.as<std::string>() ? 1 : 0;
      Json::Array lines;
      for (const std::string_view line : split(op_.kernel->ptx->text, '\n')) lines.push_back({std::string(line)});
      ptx.value = std::move(lines);
    }
    op_.text = canonical_text(json);
    if (op_.body || op_.grad) members.push_back({"opset", {}, {Scalar::from_int(file_.opset)}});
    if (!op_.plugin && files_named == 0) op_.whole_text = op_text(json);
  }

  void declare(const std::string& name, const Location& location) {
    if (name.empty()) fail_input(location, "expected a name");
    if (!names_.insert(name).second) fail_input(location, "the op already has something named {}", quote(name));
  }

  Parameter parameter(const Json& json) {
    Parameter parameter{.name = json.text("a name")};
    if (parameter.name.ends_with('?')) parameter.arity = Arity::Optional;
    if (parameter.name.ends_with('*')) parameter.arity = Arity::List;
    if (parameter.arity != Arity::One) parameter.name.pop_back();
    declare(parameter.name, json.location);
    return parameter;
  }

  AttributeParameter attribute(const Json::Member& member) {
    declare(member.key, member.location);
    const Json& json = member.value;
    if (json.as<std::string>()) return {.name = member.key, .type = read_attribute_type(json), .required = true};
    json.check_keys("an attribute", {"type", "default", "doc"});
    AttributeParameter attribute{.name = member.key, .type = read_attribute_type(json.at("type", "an attribute"))};
    const Json* fallback = json.find("default");
    attribute.required = fallback == nullptr;
    if (fallback && !fallback->is_null()) {
      const Attribute written = read_attribute(*fallback, member.key, file_);
      attribute.fallback = located(fallback->location, [&] { return convert(written, attribute.type); });
    }
    return attribute;
  }

  void read_signature(const Json& json) {
    if (const Json* inputs = json.find("inputs")) {
      for (const Json& input : inputs->array("a list of names")) op_.inputs.push_back(parameter(input));
    }
    if (const Json* attributes = json.find("attrs")) {
      for (const auto& member : attributes->object("an object of attributes"))
        op_.attributes.push_back(attribute(member));
    }
    for (const Json& output : json.at("outputs", "an op").array("a list of names")) {
      op_.outputs.push_back(parameter(output));
      op_.output_specs.push_back({.location = output.location});
    }
  }

  size_t output_named(const Json::Member& member) const {
    return position_of(op_.outputs, {member.key, member.location}, "output");
  }

  void read_infer(const Json& json) {
    for (const Json::Member& member : json.object("an object of outputs")) {
      OutputSpec& output = op_.output_specs[output_named(member)];
      member.value.check_keys("an output's inference", {"shape", "dtype"});
      if (const Json* shape = member.value.find("shape")) output.shape = read_expression(*shape);
      if (const Json* dtype = member.value.find("dtype")) output.dtype = read_expression(*dtype);
    }
  }

  void read_in_place(const Json& json) {
    for (const Json::Member& member : json.object("an object of outputs")) {
      const size_t input = position_of(op_.inputs, read_name(member.value), "input");
      if (std::ranges::count(op_.outputs, input, &Parameter::in_place) > 0) {
        fail_input(member.value.location, "another output already takes the place of {}",
                   quote(op_.inputs[input].name));
      }
      op_.outputs[output_named(member)].in_place = input;
    }
  }

  void read_implementations(const Json& json) {
    if (const Json* compute = json.find("compute")) {
      for (const Json& statement : compute->array("a list of statements")) {
        op_.compute.push_back(parse_statement(statement.text("a statement"), statement.location));
      }
    }
    if (const Json* body = json.find("body")) {
      if (!op_.compute.empty()) fail_input(body->location, "an op has 'compute' or 'body', not both");
      op_.body = read_body(*body, file_);
    }
    if (const Json* kernel = json.find("kernel")) op_.kernel = read_kernel(*kernel, file_, op_.plugin);
    if (op_.plugin && op_.is_portable()) fail_input(op_.location, "a plugin's op has no 'compute' or 'body'");
    if (op_.plugin && op_.plugin->ptx && !op_.kernel) fail_input(op_.location, "an op with PTX needs 'kernel'");
    if (!op_.is_portable() && !op_.kernel && !op_.plugin) {
      fail_input(op_.location, "{} needs 'compute', 'body' or 'kernel'", quote(op_.name));
    }
  }

  File& file_;
  OpSpec op_;
  std::set<std::string> names_;
};

}  // namespace

OpSpec read_op(const Json::Member& member, File& file, const heddle_op* plugin) {
  return OpReader(file, plugin).read(member);
}

}  // namespace heddle::json
