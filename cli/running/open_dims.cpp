#include "cli/running/open_dims.h"

#include <algorithm>
#include <map>
#include <set>

#include "cli/running/feed.h"
#include "cli/running/first_bounds.h"
#include "compiler/frontend/dims.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

using Ranges = std::map<std::string, SizeRange>;

// The range that a dim is lent, to see what the graph makes of it.
constexpr SizeRange kTrialRange{0, 1024};

std::string axis_name(const InputSpec& input, size_t axis) { return fmt::format("{}.{}", input.name, axis); }

// Null for an axis that is declared as a number, or not at all.
const std::string* declared_name(const InputSpec& input, size_t axis) {
  return axis < input.type.dims.size() ? std::get_if<std::string>(&input.type.dims[axis]) : nullptr;
}

// The axes of a graph's inputs that neither --dim nor its "dims" speaks of.
class OpenAxes {
 public:
  OpenAxes(const Document& document, const Ranges& given) : document_(document) {
    for (const auto& [name, range] : given) stated_.insert(name);
    for (const DimSpec& dim : document.dims) stated_.insert(dim.name);
  }

  const InputSpec& input(const std::string& name) const { return input_named(name, document_.inputs, {}); }

  // The name by which --dim would know the axis, if it is open.
  std::optional<std::string> name_at(const InputSpec& input, size_t axis) const {
    if (stated_.contains(axis_name(input, axis))) return std::nullopt;
    if (!input.type.has_rank) return axis_name(input, axis);
    const std::string* name = declared_name(input, axis);
    return name && !stated_.contains(*name) ? std::optional(*name) : std::nullopt;
  }

  // Calls visit(name, input, axis, length) for each open axis of these tensors.
  template <class Visit>
  void for_each(const std::vector<NamedType>& types, Visit visit) const {
    for (const auto& [input_name, type] : types) {
      const InputSpec& spec = input(input_name);
      for (size_t axis = 0; axis < type.shape.size(); ++axis) {
        if (const std::optional<std::string> name = name_at(spec, axis)) visit(*name, spec, axis, type.shape[axis]);
      }
    }
  }

 private:
  const Document& document_;
  std::set<std::string> stated_;
};

std::vector<NamedType> types_with_constants(const Feed& feed, size_t file) {
  std::vector<NamedType> types = given_types(feed, file);
  for (const auto& [name, tensor] : feed.constants) types.push_back({name, tensor.type()});
  return types;
}

// ONNX exporters give one name to axes of different lengths. Each of those axes then needs a range of its own.
std::set<std::string> ambiguous_names(const OpenAxes& open, const Feed& feed) {
  std::set<std::string> names;
  for (size_t file = 0; file < feed.files.size(); ++file) {
    std::map<std::string, int64_t> lengths;
    open.for_each(types_with_constants(feed, file), [&](const std::string& name, auto&, size_t, int64_t length) {
      if (lengths.try_emplace(name, length).first->second != length) names.insert(name);
    });
  }
  return names;
}

// Kernels are chosen for the median length.
void add_ranges_of_files(const Document& document, const Feed& feed, Ranges& ranges) {
  const OpenAxes open(document, ranges);
  const auto ambiguous = document.dim_names_are_hints ? ambiguous_names(open, feed) : std::set<std::string>();
  std::map<std::string, std::vector<int64_t>> lengths;
  std::set<std::string> of_no_rank;  // The front end counts such an input's axes by their names, so each needs one.
  for (const StepFile& file : feed.files) {
    open.for_each(file.types, [&](const std::string& name, const InputSpec& input, size_t axis, int64_t length) {
      const TensorType* first = feed.files.front().find(input.name);
      if (!input.type.has_rank && first && axis >= first->shape.size()) return;
      if (!input.type.has_rank) of_no_rank.insert(name);
      lengths[ambiguous.contains(name) ? axis_name(input, axis) : name].push_back(length);
    });
  }
  // In a JSON graph a tensor from a flag has the last word, and the file that disagrees with it is refused.
  if (!document.dim_names_are_hints) {
    Feed flags = {feed.inputs, feed.streams, feed.constants};
    std::erase_if(flags.inputs, [&](const NamedTensor& input) { return feed.is_carried(input.name); });
    open.for_each(types_with_constants(flags, 0), [&](const std::string& name, auto&&...) { lengths.erase(name); });
  }
  for (auto& [name, all] : lengths) {
    std::ranges::sort(all);
    if (all.front() < all.back() || of_no_rank.contains(name))
      ranges[name] = {all.front(), all.back(), all[all.size() / 2]};
  }
}

// The graph is typed with the first file's tensors, and would not name the file if it refused them.
void check_first_file(const Document& document, const Feed& feed, const Ranges& ranges) {
  InputDims dims(document, ranges);
  for (const auto& [name, type] : given_types(feed, 0)) {
    try {
      dims.bind(input_named(name, document.inputs, {}), type, false);
    } catch (InputError& error) {
      if (feed.files.front().find(name)) error.location = in_file(feed.files.front().path);
      throw;
    }
  }
}

// One axis of a carried input, as it goes into a step and as it comes out.
struct CarriedAxis {
  const CarriedPair& pair;
  size_t axis;
  Dim before, after;

  bool depends_on_data() const { return std::ranges::any_of(sizes_in(after), is_measured); }
};

std::vector<CarriedAxis> carried_axes(const Graph& graph, const Feed& feed) {
  std::vector<CarriedAxis> axes;
  for (const CarriedPair& pair : feed.carries) {
    const Dims& before = (*std::ranges::find(graph.arguments(), pair.input, &Value::name))->shape();
    const Dims& after = std::ranges::find(graph.results(), pair.output, &Output::name)->value->shape();
    for (size_t axis = 0; before.size() == after.size() && axis < before.size(); ++axis)
      axes.push_back({pair, axis, before[axis], after[axis]});
  }
  return axes;
}

std::string range_advice(const std::string& name) {
  return fmt::format("give it a range, such as --dim {}={}..{}", name, kTrialRange.low, kTrialRange.high);
}

[[noreturn]] void fail_growth(const CarriedPair& pair, const std::string& name) {
  fail_input("the output {} is carried to the input {}, so the dim {} changes from step to step; {}",
             quote(pair.output), quote(pair.input), quote(name), range_advice(name));
}

// Finds the dims that only carried inputs have, where those are not given.
class CarriedDims {
 public:
  CarriedDims(const Setup& setup, const Document& document, const Feed& feed)
      : setup_(setup), document_(document), feed_(feed), open_(document, setup.request.bindings.dims) {
    setup_.request.on_warning = {};
    setup_.request.on_graph = {};
    for (const CarriedPair& pair : feed.carries) {
      const InputSpec& input = open_.input(pair.input);
      for (size_t axis = 0; axis < input.type.dims.size(); ++axis) {
        if (const std::optional<std::string> name = open_.name_at(input, axis)) names_.insert(*name);
      }
    }
    open_.for_each(types_with_constants(feed, 0), [&](const std::string& name, auto&&...) { names_.erase(name); });
  }

  // A graph may need such a dim to be fixed. It is then tried at 1, and at each length that the given inputs have.
  Ranges find() const {
    if (names_.empty()) return {};
    if (const std::optional<Compilation> typed = try_with(kTrialRange)) return read(typed->graph());
    std::set<int64_t> lengths = {1};
    open_.for_each(given_types(feed_, 0), [&](auto&, auto&, size_t, int64_t length) { lengths.insert(length); });
    for (const int64_t length : lengths) {
      if (const std::optional<Compilation> typed = try_with({length, length})) return read(typed->graph());
    }
    return all_as({1, 1});
  }

 private:
  Ranges all_as(SizeRange range) const {
    Ranges ranges;
    for (const std::string& name : names_) ranges[name] = range;
    return ranges;
  }

  std::optional<Compilation> try_with(SizeRange range) const {
    Setup setup = setup_;
    setup.request.bindings.dims.merge(all_as(range));
    try {
      return start_with_first_bounds(setup, document_, feed_);
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  // Whether it has turned out to be the dim of an input that is not carried.
  bool is_shared(const Graph& graph, Dim dim) const {
    return std::ranges::any_of(graph.arguments(), [&](const Value* input) {
      return !feed_.is_carried(input->name) && std::ranges::count(input->shape(), dim) > 0;
    });
  }

  Ranges read(const Graph& graph) const {
    Ranges ranges = all_as({1, 1});
    for (const CarriedAxis& each : carried_axes(graph, feed_)) {
      const std::optional<std::string> name = open_.name_at(open_.input(each.pair.input), each.axis);
      if (!name || !names_.contains(*name) || each.depends_on_data()) continue;
      const Dim after = each.after;
      if (!after.is_fixed() && same(each.before, after) && !is_shared(graph, after)) continue;
      if (!same(each.before, after) && std::ranges::count(sizes_in(after), Term(each.before)) > 0)
        fail_growth(each.pair, *name);
      ranges[*name] = {after.low(), after.high(), after.usual()};
    }
    return ranges;
  }

  Setup setup_;
  const Document& document_;
  const Feed& feed_;
  OpenAxes open_;
  std::set<std::string> names_;
};

}  // namespace

Setup with_open_dims_settled(Setup setup, const Document& document, const Feed& feed) {
  Ranges& ranges = setup.request.bindings.dims;
  if (!feed.files.empty()) {
    add_ranges_of_files(document, feed, ranges);
    check_first_file(document, feed, ranges);
  }
  ranges.merge(CarriedDims(setup, document, feed).find());
  return setup;
}

void check_growth(const Graph& graph, const Document& document, const Feed& feed) {
  for (const CarriedAxis& each : carried_axes(graph, feed)) {
    const InputSpec& input = input_named(each.pair.input, document.inputs, {});
    const std::string* name = declared_name(input, each.axis);
    if (!each.before.is_fixed() || same(each.before, each.after) || (!name && input.type.has_rank)) continue;
    const int64_t length = each.before.fixed();
    if (each.depends_on_data() && each.after.low() <= length && length <= each.after.high()) continue;
    fail_growth(each.pair, name ? *name : axis_name(input, each.axis));
  }
}

}  // namespace heddle::cli
