#include "compiler/frontend/json/reader.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "compiler/document/size_range.h"
#include "compiler/frontend/json/sections.h"
#include "compiler/frontend/onnx/names.h"
#include "compiler/frontend/onnx/reader.h"
#include "compiler/library/library.h"
#include "runtime/program/program.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using namespace json;

constexpr int64_t kFormatVersion = 1;
constexpr size_t kMaxIncludeDepth = 100;

void check_header(const Json& json) {
  json.object("a graph file, which is an object");
  if (const Json* given = json.find("heddle")) {
    const int64_t version = given->integer("a format version");
    if (version != kFormatVersion) {
      fail_input(given->location, "the file is in format version {}, and this Heddle reads version {}", version,
                 kFormatVersion);
    }
  }
  json.check_keys("a graph file", {"heddle", "opset", "include", "inputs", "dims", "constants", "variables", "ops",
                                   "rules", "scopes", "nodes", "outputs", "output_types", "name", "doc", "$schema"});
}

// A key that is left out holds nothing.
std::span<const Json> list_at(const Json& json, std::string_view key, std::string_view what) {
  const Json* found = json.find(key);
  return found ? found->array(what) : std::span<const Json>();
}

std::span<const Json::Member> members_at(const Json& json, std::string_view key) {
  const Json* found = json.find(key);
  return found ? found->object(fmt::format("an object of {}", key)) : std::span<const Json::Member>();
}

const std::string& value_name(const Json::Member& member) {
  if (member.key.empty()) fail_input(member.location, "a value's name can't be empty");
  return member.key;
}

RuleSpec read_rule(const Json& json, File& file) {
  constexpr std::string_view kWhat = "a rule";
  json.check_keys(kWhat, {"name", "doc", "match", "where", "replace", "benefit"});
  RuleSpec rule{.name = read_name(json.at("name", kWhat)).name,
                .doc = read_optional_text(json, "doc"),
                .match = read_nodes(json.at("match", kWhat), Dollar::Computes, file),
                .replace = read_nodes(json.at("replace", kWhat), Dollar::Computes, file),
                .location = json.location};
  for (const Json& condition : list_at(json, "where", "a list of conditions")) {
    rule.where.push_back(std::make_shared<const Expression>(read_expression(condition)));
  }
  if (const Json* benefit = json.find("benefit")) rule.benefit = benefit->integer("an integer");
  return rule;
}

VariableSpec read_variable(const Json::Member& member, File& file) {
  constexpr std::string_view kWhat = "a variable";
  member.value.check_keys(kWhat, {"type", "values", "file", "key", "update"});
  if (member.key == kClockName || member.key == "__metadata__") {
    fail_input(member.location, "a variable can't be named {}, which is reserved", quote(member.key));
  }
  NameSpec update = read_name(member.value.at("update", kWhat));
  Json tensor = member.value;
  std::erase_if(std::get<Json::Object>(tensor.value), [](const Json::Member& each) { return each.key == "update"; });
  return {{value_name(member), read_tensor(tensor, member.key, file), member.location}, std::move(update)};
}

DimSpec read_dim(const Json::Member& member) {
  const Json& json = member.value;
  const std::string text = json.as<std::string>()
                               ? *json.as<std::string>()
                               : std::to_string(json.integer("a length, or a range such as \"1..512\""));
  const auto range = [&] { return parse_size_range(text); };
  return {member.key, blamed_on(json.location, "the dim " + quote(member.key) + ": ", range), member.location};
}

void read_graph(const Json& json, File& file, Document& document) {
  document.name = read_optional_text(json, "name");
  document.doc = read_optional_text(json, "doc");
  document.opset = file.opset;
  for (const Json::Member& input : members_at(json, "inputs")) {
    document.inputs.push_back({value_name(input), read_type(input.value), input.location});
  }
  for (const Json::Member& dim : members_at(json, "dims")) document.dims.push_back(read_dim(dim));
  for (const Json::Member& constant : members_at(json, "constants")) {
    document.constants.push_back(
        {value_name(constant), read_tensor(constant.value, constant.key, file), constant.location});
  }
  for (const Json::Member& variable : members_at(json, "variables"))
    document.variables.push_back(read_variable(variable, file));
  if (const Json* nodes = json.find("nodes")) document.nodes = read_nodes(*nodes, Dollar::Plain, file);
  if (!document.nodes.empty()) json.at("outputs", "a file with nodes");
  std::set<std::string_view> listed;
  for (const Json& output : list_at(json, "outputs", "a list of names")) {
    document.outputs.push_back(read_name(output));
    const std::string& name = output.text("a name");
    if (!listed.insert(name).second) fail_input(output.location, "the output {} is listed twice", quote(name));
  }
  for (const Json::Member& type : members_at(json, "output_types"))
    document.output_types[type.key] = read_type(type.value);
}

// Gathers the ops, rules and scopes of files and of what they include.
class Library {
 public:
  Library(Document& document, std::shared_ptr<GraphFiles> graphs) : document_(document), graphs_(std::move(graphs)) {
    for (const auto& rule : document.rules) rules_.emplace(rule->name, rule->location);
  }

  void include(const std::string& path, const Location& location) {
    const std::string identity = canonical_path(path);
    if (const auto first = std::ranges::find(open_, identity, &OpenFile::identity); first != open_.end()) {
      const auto show = [](const OpenFile& file) { return quote(file.path); };
      fail_input(location, "files include each other in a cycle: {} -> {}",
                 join(std::span(first, open_.end()), " -> ", show), quote(path));
    }
    if (std::ranges::find(document_.files, identity) != document_.files.end()) return;
    if (open_.size() > kMaxIncludeDepth)
      fail_input(location, "includes are nested more than {} deep", kMaxIncludeDepth);
    const bool is_bundled = path.starts_with(kLibraryPrefix);
    const Json json = parse_json(decode_source(path, is_bundled ? library_file(path) : read_file(path).text()));
    check_header(json);
    File file{.path = path, .opset = read_opset(json, kDefaultOpset), .graphs = graphs_};
    add(json, file, /*has_other_graph=*/!list_at(json, "nodes", "a list of nodes").empty());
  }

  void add(const Json& json, File& file, bool has_other_graph = false) {
    open_.push_back({file.path, canonical_path(file.path)});
    document_.files.push_back(open_.back().identity);
    add_scopes(json, has_other_graph);
    for (const Json& name : list_at(json, "include", "a list of files")) {
      const std::string& written = name.text("a file's path");
      const std::string path = written.starts_with(kLibraryPrefix) ? written : file.resolve(name);
      located(name.location, [&] { include(path, name.location); });
    }
    for (const Json::Member& op : members_at(json, "ops")) {
      const bool is_graph = op.value.as<Json::Object>() && op.value.find("graph");
      const auto spec = std::make_shared<const OpSpec>(is_graph ? read_graph_op(op, file) : read_op(op, file));
      if (is_graph) std::ranges::copy(spec->graph->ops, std::back_inserter(document_.ops));
      document_.ops.push_back(spec);
    }
    drop_spare_ops();
    for (const Json& rule : list_at(json, "rules", "a list of rules")) add_rule(read_rule(rule, file));
    open_.pop_back();
  }

 private:
  struct OpenFile {
    std::string path, identity;
  };

  // A file's come before those of its includes, and so win.
  void add_scopes(const Json& json, bool has_other_graph) {
    const std::span<const Json::Member> scopes = members_at(json, "scopes");
    if (has_other_graph && !scopes.empty()) {
      document_.warnings.push_back({scopes[0].location,
                                    "these scopes belong to the included file's own nodes, so they are not applied; to "
                                    "share them, put them in a file with no nodes"});
      return;
    }
    for (const Json::Member& scope : scopes) read_scope(scope, document_.scopes);
  }

  // A definition that came inside a model gives way to the user's. Several graph files may bring the same one.
  void drop_spare_ops() {
    std::set<std::string> own;
    for (const auto& op : document_.ops) {
      if (!op->is_embedded) own.insert(op->name);
    }
    std::set<const OpSpec*> seen;
    std::erase_if(document_.ops, [&](const auto& op) {
      return (op->is_embedded && own.contains(op->name)) || !seen.insert(op.get()).second;
    });
  }

  void add_rule(RuleSpec rule) {
    if (const auto [first, is_new] = rules_.emplace(rule.name, rule.location); !is_new) {
      InputError error(fmt::format("there is already a rule named {}", quote(rule.name)), rule.location);
      error.notes.push_back({first->second, "it is defined here"});
      throw InputError(std::move(error));
    }
    document_.rules.push_back(std::make_shared<const RuleSpec>(std::move(rule)));
  }

  Document& document_;
  std::shared_ptr<GraphFiles> graphs_;
  std::vector<OpenFile> open_;
  std::map<std::string, Location> rules_;
};

DType natural_dtype(const Literal& literal) {
  const auto is_bool = [](Scalar value) { return value.dtype() == DType::Bool; };
  const auto is_real = [](Scalar value) { return is_float(value.dtype()); };
  if (literal.values.empty() || std::ranges::any_of(literal.values, is_real)) return DType::F32;
  return std::ranges::all_of(literal.values, is_bool) ? DType::Bool : DType::I64;
}

Document read_json_graph(std::string_view text, const std::string& path, const std::shared_ptr<GraphFiles>& graphs) {
  const Json json = parse_json(decode_source(path, text));
  check_header(json);
  File file{.path = path, .opset = read_opset(json, kDefaultOpset), .graphs = graphs};
  Document document;
  Library(document, graphs).add(json, file);
  read_graph(json, file, document);
  return document;
}

}  // namespace

std::string json::canonical_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path canonical = std::filesystem::canonical(path, error);
  return error ? path : canonical.string();
}

Document json::read_any_graph(const Bytes& bytes, const std::string& path, const std::shared_ptr<GraphFiles>& graphs) {
  return is_onnx(bytes, path) ? parse_model(bytes, path) : read_json_graph(bytes.text(), path, graphs);
}

Document parse_document(std::string_view text, const std::string& path) {
  return read_json_graph(text, path, std::make_shared<GraphFiles>());
}

Document parse_model(const Bytes& bytes, const std::string& path) {
  Document document = parse_onnx(bytes, path);
  const auto entry = document.metadata.extract(std::string(onnx::kOpsKey));
  if (!entry) return document;
  File file{.path = fmt::format("{}({})", path, onnx::kOpsKey), .is_sealed = true};
  const Json ops = parse_json(decode_source(file.path, entry.mapped()));
  for (const Json::Member& op : ops.object("an object of ops")) {
    OpSpec spec = read_op(op, file);
    spec.is_embedded = true;
    document.ops.push_back(std::make_shared<const OpSpec>(std::move(spec)));
  }
  return document;
}

void include_file(Document& document, const std::string& path) {
  Library(document, std::make_shared<GraphFiles>()).include(path, {});
}

Tensor parse_json_tensor(std::string_view text, const std::string& path, std::optional<DType> dtype) {
  const Json json = parse_json(decode_source(path, text));
  if (json.as<Json::Object>()) return read_inline_tensor(json);
  const Literal literal = read_literal(json);
  return located(json.location, [&] { return to_tensor(literal, dtype.value_or(natural_dtype(literal))); });
}

}  // namespace heddle
