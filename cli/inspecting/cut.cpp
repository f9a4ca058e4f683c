#include "cli/inspecting/cut.h"

#include <algorithm>
#include <map>

#include "cli/training/graph.h"
#include "compiler/document/instantiate.h"
#include "compiler/frontend/json/printer.h"
#include "compiler/frontend/json/writer.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

class CutFinder {
 public:
  CutFinder(const Document& document, const std::vector<std::string>& from) : document_(document), from_(from) {
    for (size_t place = 0; place < document.nodes.size(); ++place) {
      for (const std::string_view name : outputs_of(document.nodes[place])) makers_.emplace(name, place);
    }
    for (const ConstantSpec& constant : document.constants) constants_.insert(constant.name);
    for (const VariableSpec& variable : document.variables) constants_.insert(variable.initial.name);
    for (const std::string& name : from) check_name("--from", name);
  }

  Cut run(const std::vector<std::string>& to) {
    for (const std::string& output : to) {
      check_name("--to", output);
      if (std::ranges::count(cut_.outputs, output, &NameSpec::name) == 0) cut_.outputs.push_back({output});
      follow(output);
    }
    for (const std::string& name : from_) {
      if (!seen_.contains(name))
        fail_input("--from: the values of --to don't depend on {}, or only through others of --from", quote(name));
      if (makers_.contains(name) && cut_.nodes.contains(makers_.at(name)))
        fail_input("--from doesn't separate: the node that makes {} has another result that is needed; name that too",
                   quote(name));
      if (std::ranges::count(cut_.inputs, name, &InputSpec::name) == 0) cut_.inputs.push_back({name});
    }
    for (const InputSpec& input : from_.empty() ? document_.inputs : std::vector<InputSpec>()) {
      if (seen_.contains(input.name) && !input.has_default) cut_.inputs.push_back(input);
    }
    for (const DimSpec& dim : from_.empty() ? document_.dims : std::vector<DimSpec>()) {
      const auto has_it = [&](const InputSpec& input) {
        const auto is_it = [&](const auto& each) {
          return each.index() != 0 && std::get<std::string>(each) == dim.name;
        };
        return std::ranges::any_of(input.type.dims, is_it) || dim.name.starts_with(input.name + ".");
      };
      if (std::ranges::any_of(cut_.inputs, has_it)) cut_.dims.push_back(dim);
    }
    return std::move(cut_);
  }

 private:
  bool is_input(const std::string& name) const {
    return std::ranges::count(document_.inputs, name, &InputSpec::name) > 0;
  }

  void check_name(std::string_view flag, const std::string& name) const {
    if (makers_.contains(name) || constants_.contains(name) || is_input(name)) return;
    std::vector<std::string> names(constants_.begin(), constants_.end());
    for (const auto& [made, place] : makers_) names.push_back(made);
    for (const InputSpec& input : document_.inputs) names.push_back(input.name);
    fail_input("{}: the graph has no value named {}{}", flag, quote(name), suggestion(name, names));
  }

  void follow(const std::string& output) {
    for (std::vector<std::string> pending = {output}; !pending.empty();) {
      const std::string name = std::move(pending.back());
      pending.pop_back();
      if (!seen_.insert(name).second || std::ranges::count(from_, name) > 0) continue;
      if (constants_.contains(name)) {
        cut_.constants.insert(name);
      } else if (makers_.contains(name)) {
        if (!cut_.nodes.insert(makers_.at(name)).second) continue;
        std::ranges::move(names_read(document_.nodes[makers_.at(name)]), std::back_inserter(pending));
      } else if (!from_.empty() && is_input(name)) {
        fail_input(
            "--from doesn't separate: {} also depends on the input {}; name that too, or a value between the two",
            quote(output), quote(name));
      }
    }
  }

  const Document& document_;
  const std::vector<std::string>& from_;
  std::map<std::string, size_t> makers_;
  std::set<std::string> constants_, seen_;
  Cut cut_;
};

template <class Item>
void keep_places(std::vector<Item>& items, const std::set<size_t>& places) {
  std::vector<Item> kept;
  for (const size_t place : places) kept.push_back(std::move(items[place]));
  items = std::move(kept);
}

// The writer spells the inputs, their dims and the outputs. All else keeps the text that it had.
void apply_cut(Json& graph, const Cut& cut) {
  const Document ports{.inputs = cut.inputs, .dims = cut.dims, .outputs = cut.outputs};
  const Json written = parse_json(decode_source("", write_document(ports, "").text));
  Json::Object kept, constants;
  for (Json::Member& member : std::get<Json::Object>(graph.value)) {
    if (member.key == "constants" || member.key == "variables") {
      for (Json::Member& each : std::get<Json::Object>(member.value.value)) {
        if (!cut.constants.contains(each.key)) continue;
        if (auto* keys = std::get_if<Json::Object>(&each.value.value))
          std::erase_if(*keys, [](const Json::Member& key) { return key.key == "update"; });
        constants.push_back(std::move(each));
      }
    } else if (member.key != "inputs" && member.key != "dims" && member.key != "outputs") {
      if (member.key == "nodes") keep_places(std::get<Json::Array>(member.value.value), cut.nodes);
      kept.push_back(std::move(member));
    }
  }
  Json::Object before = {{"inputs", {}, *written.find("inputs")}};
  if (const Json* dims = written.find("dims")) before.push_back({"dims", {}, *dims});
  if (!constants.empty()) before.push_back({"constants", {}, {std::move(constants)}});
  kept.insert(std::ranges::find(kept, "nodes", &Json::Member::key), before.begin(), before.end());
  kept.push_back({"outputs", {}, *written.find("outputs")});
  graph.value = std::move(kept);
}

}  // namespace

std::vector<std::string> listed_names(const Document& document, const std::vector<std::string>& lists) {
  std::vector<std::string> names;
  for (const std::string& list : lists) {
    const auto makes_it = [&](const NodeSpec& node) { return std::ranges::count(outputs_of(node), list) > 0; };
    if (std::ranges::any_of(document.nodes, makes_it) ||
        std::ranges::count(document.inputs, list, &InputSpec::name) > 0) {
      names.push_back(list);
    } else {
      for (const std::string_view name : split(list, ',')) names.emplace_back(name);
    }
  }
  return names;
}

Cut find_cut(const Document& document, const std::vector<std::string>& from, const std::vector<std::string>& to) {
  return CutFinder(document, from).run(to);
}

void add_types(Cut& cut, const Graph& typed) {
  for (InputSpec& input : cut.inputs) {
    const ValueType& type = std::ranges::find(typed.results(), input.name, &Output::name)->value->type;
    input.type = {type.dtype};
    for (const Dim dim : type.shape) {
      if (dim.is_fixed()) {
        input.type.dims.emplace_back(dim.fixed());
        continue;
      }
      const std::string name = to_string(dim);
      input.type.dims.emplace_back(name);
      if (std::ranges::count(cut.dims, name, &DimSpec::name) == 0)
        cut.dims.push_back({name, {dim.low(), dim.high(), dim.usual()}});
    }
  }
}

Document part_of(Document document, const Cut& cut) {
  for (VariableSpec& variable : std::exchange(document.variables, {}))
    document.constants.push_back(std::move(variable.initial));
  document.inputs = cut.inputs;
  document.dims = cut.dims;
  document.outputs = cut.outputs;
  std::erase_if(document.constants,
                [&](const ConstantSpec& constant) { return !cut.constants.contains(constant.name); });
  keep_places(document.nodes, cut.nodes);
  return document;
}

GraphFile write_part(const Document& document, const std::string& path, const Bytes& bytes, const Cut& cut,
                     const GraphOutput& output, const std::vector<std::string>& includes) {
  const bool keeps_text = is_its_own_text(document, path, bytes);
  GraphFile file =
      keeps_text ? GraphFile{std::string(bytes.text())} : output.written_anew(part_of(document, cut), path, bytes);
  Json graph = parse_json(decode_source(path, file.text));
  if (keeps_text) {
    apply_cut(graph, cut);
    move_paths(graph, path, output.path);
  }
  add_includes(graph, output.paths_to(includes));
  file.text = json::graph_text(graph);
  return file;
}

}  // namespace heddle::cli
