#include "cli/tools/picture.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "cli/tools/tools.h"
#include "compiler/ir/device_graph.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/op.h"
#include "runtime/program/program.h"
#include "runtime/support/escape.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

using Path = std::vector<std::string>;

// For an HTML label, where Graphviz also expands backslashes. It refuses a very long one, and an empty font element.
std::string label_text(std::string_view name) {
  constexpr size_t kLongest = 60;
  std::string text;
  for (const char c :
       xml_text(name.size() > kLongest ? "..." + std::string(name.substr(name.size() - kLongest)) : name)) {
    text.append(c == '\\' ? 2 : 1, c);
  }
  return text.empty() ? " " : text;
}

std::string two_lines(std::string_view title, std::string_view detail) {
  return fmt::format(R"(<{}<br/><font point-size="9" color="gray35">{}</font>>)", label_text(title),
                     label_text(detail));
}

std::string constant_title(const Value& value, const Tensor& tensor) {
  constexpr int64_t kMostShown = 6;
  if (tensor.size() > kMostShown) return value.name.empty() ? "constant" : value.name;
  std::vector<std::string> elements;
  for (int64_t i = 0; i < tensor.size(); ++i) elements.push_back(to_string(tensor.at(i)));
  return value.rank() == 0 ? elements[0] : "[" + join(elements, ", ") + "]";
}

Path scope_path(std::string_view scope) {
  const std::vector<std::string_view> names = split(scope, '/');
  return {names.begin(), names.end()};
}

bool is_drawn(const Node* node) { return node->as<Call>() || node->as<Statement>() || node->as<Control>(); }

// A large graph is drawn down to one depth of scopes, and each scope at that depth is one box. This is the greatest
// depth that leaves few enough boxes, or nothing if the graph needs no folding.
std::optional<size_t> folding_depth(const std::vector<Node*>& nodes) {
  constexpr size_t kMostBoxes = 150;
  std::vector<Path> paths;
  for (const Node* node : nodes) {
    if (is_drawn(node)) paths.push_back(scope_path(node->origin.scope));
  }
  if (paths.size() <= kMostBoxes) return std::nullopt;
  const auto boxes_at = [&](size_t depth) {
    std::set<Path> folded;
    size_t loose = 0;
    for (const Path& path : paths)
      path.size() < depth ? void(++loose) : void(folded.emplace(path.begin(), path.begin() + depth));
    return std::pair(loose + folded.size(), folded.size());
  };
  size_t depth = 1;
  // A whole model is often inside one scope, which would tell nothing as a box.
  while (boxes_at(depth + 1).first <= kMostBoxes || boxes_at(depth).second == 1) ++depth;
  return depth;
}

struct FoldedScope {
  size_t number, ops = 0;
  std::set<int> kernels;
};

struct DrawnOp {
  std::string statements;  // Its own box, and the constants that only it shows.
  Path scope;
  int kernel = -1;  // The last that computes part of it.
};

class Picture {
 public:
  // Labels each op with its position, which the passes hand on to the kernels.
  explicit Picture(Graph& graph) : depth_(folding_depth(graph.nodes())) {
    for (const Value* input : graph.inputs()) {
      add_port(fmt::format("i{}", input->position), input->name, "#dbeafe");
    }
    for (Node* node : graph.nodes()) {
      if (const Call* call = node->as<Call>()) add_op(*node, call->op->name);
      if (node->as<Statement>()) add_op(*node, node->inputs.empty() ? "sizes" : "view");
      if (const Control* control = node->as<Control>())
        add_op(*node, control->kind == Control::Kind::Loop ? "Loop" : "If");
    }
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const auto& [name, value] = graph.outputs()[i];
      if (name == kClockName) continue;
      const std::string id = fmt::format("o{}", i);
      add_port(id, name, "#dcfce7");
      add_edge(*value, id, ports_);
    }
  }

  void add_kernel(const KernelCall& call, bool is_prepared) {
    for (const std::string& source : call.sources) {
      if (const auto found = by_label_.find(source); found != by_label_.end()) {
        ops_[found->second].kernel = static_cast<int>(kernel_titles_.size());
      } else if (const auto box = folded_labels_.find(source); box != folded_labels_.end() && !is_prepared) {
        box->second->kernels.insert(static_cast<int>(kernel_titles_.size()));
      }
    }
    kernel_titles_.push_back(fmt::format("{} kernel{}", kind_of(*call.kernel), is_prepared ? ", run once" : ""));
  }

  std::string text() const {
    return "digraph {\nnode [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\", fillcolor=white]\n"
           "edge [fontname=Helvetica, fontsize=9, fontcolor=gray25, color=gray45, arrowsize=0.7]\n"
           "graph [fontname=Helvetica, fontsize=10, labeljust=l, ranksep=0.3]\n" +
           ports_ + scoped(boxes()) + edges_ + "}\n";
  }

 private:
  void add_port(const std::string& id, std::string_view name, std::string_view colour) {
    ports_ += fmt::format("{} [label=<{}>, shape=ellipse, fillcolor=\"{}\"]\n", id, label_text(name), colour);
  }

  void fold(Node& node, Path path) {
    path.resize(*depth_);
    FoldedScope& box = folded_.try_emplace(path, FoldedScope{folded_.size()}).first->second;
    ++box.ops;
    const std::string& id = ids_[&node] = fmt::format("s{}", box.number);
    for (const Value* input : node.inputs) {
      if (!constant_of(input)) add_edge(*input, id, ports_);
    }
    node.origin.label += fmt::format(" #{}", ids_.size());
    folded_labels_[node.origin.label] = &box;
  }

  void add_op(Node& node, const std::string& title) {
    if (const Path path = scope_path(node.origin.scope); depth_ && path.size() >= *depth_) return fold(node, path);
    const std::string id = fmt::format("n{}", node.id);
    const std::string names = join(node.outputs, ", ", [](const Value* value) { return value->name; });
    DrawnOp op{fmt::format("{} [label={}]\n", id, two_lines(title, names)), scope_path(node.origin.scope)};
    for (const Value* input : node.inputs) add_edge(*input, id, op.statements);
    node.origin.label += fmt::format(" #{}", ops_.size());
    by_label_[node.origin.label] = ops_.size();
    ops_.push_back(std::move(op));
  }

  // A constant is drawn beside each use, since one box would pull distant ops together.
  void add_edge(const Value& value, const std::string& to, std::string& beside) {
    std::string from = value.producer ? fmt::format("n{}", value.producer->id) : fmt::format("i{}", value.position);
    if (ids_.contains(value.producer)) from = ids_.at(value.producer);
    // A value is drawn once into a box, and not at all inside it.
    if (to.starts_with('s') && (from == to || !entering_.emplace(&value, to).second)) return;
    if (const Tensor* tensor = constant_of(&value)) {
      from = fmt::format("c{}", constants_++);
      beside += fmt::format("{} [label=<{}>, shape=note, style=filled, fillcolor=gray96, fontsize=9, height=0.2]\n",
                            from, label_text(constant_title(value, *tensor)));
    }
    edges_ += fmt::format("{} -> {} [label=\" {}\"]\n", from, to, to_string(value.type));
  }

  // Clusters must nest, so a kernel goes in the innermost scope that holds all of its ops.
  std::map<Path, std::string> boxes() const {
    std::map<Path, std::string> by_scope;
    std::map<int, DrawnOp> kernels;
    for (const DrawnOp& op : ops_) {
      if (op.kernel < 0) {
        by_scope[op.scope] += op.statements;
      } else if (const auto [entry, is_new] = kernels.emplace(op.kernel, op); !is_new) {
        Path& scope = entry->second.scope;
        scope.erase(std::ranges::mismatch(scope, op.scope).in1, scope.end());
        entry->second.statements += op.statements;
      }
    }
    for (const auto& [path, box] : folded_) {
      const std::string detail = plural(box.ops, "op") + ", " + plural(box.kernels.size(), "kernel");
      by_scope[{path.begin(), path.end() - 1}] +=
          fmt::format("s{} [label={}, shape=box3d, style=filled, fillcolor=\"#fef3c7\"]\n", box.number,
                      two_lines(path.back(), detail));
    }
    for (const auto& [number, kernel] : kernels) {
      by_scope[kernel.scope] += fmt::format(
          "subgraph cluster_kernel{} {{\nlabel=\"{}\"; style=\"rounded,filled\"; color=\"#f59e0b\"; "
          "fillcolor=\"#fef3c7\"\n{}}}\n",
          number, kernel_titles_[number], kernel.statements);
    }
    return by_scope;
  }

  // In the map's order, a scope is followed by those inside it.
  static std::string scoped(const std::map<Path, std::string>& by_scope) {
    std::string text;
    Path open;
    int count = 0;
    for (const auto& [path, statements] : by_scope) {
      const auto shared = std::ranges::mismatch(open, path).in1 - open.begin();
      for (; std::ssize(open) > shared; open.pop_back()) text += "}\n";
      while (open.size() < path.size()) {
        open.push_back(path[open.size()]);
        text += fmt::format("subgraph cluster_scope{} {{\nlabel=<{}>; style=dashed; color=gray40\n", count++,
                            label_text(open.back()));
      }
      text += statements;
    }
    for (; !open.empty(); open.pop_back()) text += "}\n";
    return text;
  }

  std::optional<size_t> depth_;
  std::map<Path, FoldedScope> folded_;
  std::map<std::string, FoldedScope*> folded_labels_;
  std::map<const Node*, std::string> ids_;  // Of the boxes that folded nodes are in.
  std::set<std::pair<const Value*, std::string>> entering_;
  std::vector<DrawnOp> ops_;
  std::map<std::string, size_t> by_label_;
  std::vector<std::string> kernel_titles_;
  std::string ports_, edges_;
  int constants_ = 0;
};

}  // namespace

std::string to_dot(Compilation& compilation) {
  Picture picture(compilation.rewritten());
  const Graph& graph = compilation.lowered();
  std::vector<Node*> nodes = graph.parts.empty() ? graph.nodes() : std::vector<Node*>();
  for (const auto& part : graph.parts) std::ranges::copy(part->graph.nodes(), std::back_inserter(nodes));
  for (const Node* node : nodes) {
    const KernelCall* call = node->as<KernelCall>();
    if (call) picture.add_kernel(*call, !node->outputs.empty() && node->outputs[0]->is_const);
  }
  return picture.text();
}

std::string to_svg(Compilation& compilation) {
  return run_tool({"dot", {"dot"}, "install Graphviz, or use --emit dot"}, {"-Tsvg"}, to_dot(compilation)).output;
}

}  // namespace heddle::cli
