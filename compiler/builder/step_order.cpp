#include "compiler/builder/step_order.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"
#include "compiler/terms/subscripts.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// A read of one statement of the cycle by another. Both are named by their places in it.
struct Dependence {
  int reader, source;
  Term read;
  Terms guards;
};

enum class Reach : uint8_t { Earlier, NotLater, Any };

class DependenceFinder {
 public:
  explicit DependenceFinder(const std::vector<Node*>& cycle) : cycle_(cycle) {
    for (reader_ = 0; reader_ < std::ssize(cycle); ++reader_) {
      seen_.clear();
      visit(cycle[reader_]->as<Statement>()->body, always());
    }
  }

  std::vector<Dependence> found;

 private:
  void visit(Term term, Term guard) {
    if (!term.has(TermKind::Read) || !seen_.emplace(term.hash(), guard.hash()).second) return;
    if (term.kind() == TermKind::Read) {
      const auto source = std::ranges::find(cycle_, cycle_[reader_]->inputs[term.id()]->producer);
      if (source != cycle_.end()) found.push_back({reader_, static_cast<int>(source - cycle_.begin()), term, guards_});
    }
    for (size_t i = 0; i < term.operands().size(); ++i) {
      // Only comparisons of integers say anything of a subscript, and leaving the others out keeps the paths few.
      const bool is_guarded = i > 0 && term.is(ScalarOp::Select) && compares_integers(term.operand(0));
      if (is_guarded) guards_.push_back(i == 1 ? term.operand(0) : ~term.operand(0));
      visit(term.operand(i), is_guarded ? guard & guards_.back() : guard);
      if (is_guarded) guards_.pop_back();
    }
  }

  static bool compares_integers(Term condition) {
    return std::ranges::any_of(subterms(condition), [](Term part) {
      return part.dtype() == DType::Bool && part.kind() == TermKind::Apply && part.operand(0).dtype() == DType::I64;
    });
  }

  const std::vector<Node*>& cycle_;
  int reader_ = 0;
  Terms guards_;
  std::set<std::pair<uint64_t, uint64_t>> seen_;
};

class StepSearch {
 public:
  explicit StepSearch(const std::vector<Node*>& cycle)
      : cycle_(cycle), dependences_(DependenceFinder(cycle).found), axes_(cycle.size(), -1) {
    // Each statement but the first reads one that is visited before it, or is read by one, which leaves it few axes.
    for (size_t i = 0; i < visits_.size(); ++i) {
      for (const Dependence& each : dependences_) {
        if (each.reader == visits_[i] && std::ranges::count(visits_, each.source) == 0) visits_.push_back(each.source);
      }
    }
  }

  StepOrder run() {
    for (const bool backwards : {false, true}) {
      result_.runs_backwards = backwards;
      reaches_.clear();
      if (assign(0)) return result_;
    }
    if (!stuck_.empty() && !has_moved_)
      fail_input("the cycle {} may stay at one step; one of its reads must be sure to be at an earlier one", stuck_);
    fail_input(
        "the cycle {} advances along no single axis; along one, each of its reads must be sure to be at the same step "
        "or an earlier one, and some at an earlier one, or else likewise at later ones",
        show(cycle_among(std::vector(cycle_.size(), true), [](size_t) { return true; })));
  }

 private:
  bool assign(size_t depth) {
    if (depth == visits_.size()) return put_in_order();
    const int member = visits_[depth];
    const Dims& shape = cycle_[member]->outputs[0]->shape();
    for (int axis = 0; axis < std::ssize(shape) && ++tries_ < kMostTries; ++axis) {
      axes_[member] = axis;
      if (shape[axis] != 1 && looks_only_back(member) && assign(depth + 1)) return true;
    }
    axes_[member] = -1;
    return false;
  }

  bool looks_only_back(int member) {
    for (size_t i = 0; i < dependences_.size(); ++i) {
      const auto& [reader, source, read, guards] = dependences_[i];
      const bool is_new = (reader == member || source == member) && axes_[reader] >= 0 && axes_[source] >= 0;
      if (is_new && reach_of(i) == Reach::Any) return false;
    }
    return true;
  }

  Reach reach_of(size_t position) {
    const auto& [reader, source, read, guards] = dependences_[position];
    const auto [entry, is_new] = reaches_.try_emplace({position, axes_[reader], axes_[source]});
    if (!is_new) return entry->second;
    const Term own = index(axes_[reader], cycle_[reader]->outputs[0]->shape()[axes_[reader]]);
    Term step = read.operand(axes_[source]);
    if (step.kind() == TermKind::Checked) step = step.operand(0);
    const Term lag = result_.runs_backwards ? step - own : own - step;
    const auto is_at_least = [&](int64_t least) {
      const auto says_so = [&](Term guard) {
        const Term before = result_.runs_backwards ? own : step, after = result_.runs_backwards ? step : own;
        return std::ranges::count(conjuncts_of(guard), lt(before, after)) > 0;
      };
      return std::ranges::any_of(guards, says_so) || judge_subscript(lag - least, kLargestBounded, guards).is_safe;
    };
    entry->second = is_at_least(1) ? Reach::Earlier : is_at_least(0) ? Reach::NotLater : Reach::Any;
    has_moved_ = has_moved_ || entry->second == Reach::Earlier || step.has(TermKind::Read);
    return entry->second;
  }

  bool put_in_order() {
    const auto stays = [&](size_t position) { return reach_of(position) == Reach::NotLater; };
    std::vector<bool> is_left(cycle_.size(), true);
    const auto is_ready = [&](int member) {
      for (size_t i = 0; i < dependences_.size(); ++i) {
        if (dependences_[i].reader == member && is_left[dependences_[i].source] && stays(i)) return false;
      }
      return true;
    };
    result_.members.clear();
    for (size_t before = SIZE_MAX; before != result_.members.size();) {
      before = result_.members.size();
      for (int member = 0; member < std::ssize(cycle_); ++member) {
        if (!is_left[member] || !is_ready(member)) continue;
        is_left[member] = false;
        result_.members.push_back({cycle_[member], axes_[member]});
      }
    }
    if (result_.members.size() == cycle_.size()) return true;
    if (stuck_.empty()) stuck_ = show(cycle_among(is_left, stays));
    return false;
  }

  // Follows the reads that count, among statements that each have one, until one comes again.
  std::vector<int> cycle_among(const std::vector<bool>& members, const std::function<bool(size_t)>& counts) const {
    std::vector<int> path = {static_cast<int>(std::ranges::find(members, true) - members.begin())};
    while (std::ranges::count(path, path.back()) == 1) {
      size_t next = 0;
      while (dependences_[next].reader != path.back() || !members[dependences_[next].source] || !counts(next)) ++next;
      path.push_back(dependences_[next].source);
    }
    return {std::ranges::find(path, path.back()), path.end() - 1};
  }

  // A statement that is only a part of one of the user's has no name.
  std::string show(const std::vector<int>& path) const {
    std::vector<std::string> names;
    for (const int member : path) {
      if (const std::string& name = cycle_[member]->outputs[0]->name; !name.empty()) names.push_back(name);
    }
    if (!names.empty()) names.push_back(names.front());
    return join(names, " -> ");
  }

  static constexpr int64_t kMostTries = 100'000;

  const std::vector<Node*>& cycle_;
  const std::vector<Dependence> dependences_;
  std::vector<int> axes_, visits_ = {0};
  std::map<std::tuple<size_t, int, int>, Reach> reaches_;
  int64_t tries_ = 0;
  StepOrder result_{};
  bool has_moved_ = false;  // Some read is at another step along some axis, or at one that data chooses.
  std::string stuck_;       // A cycle whose reads look nowhere ahead, and don't advance either.
};

}  // namespace

StepOrder order_steps(const std::vector<Node*>& cycle) {
  HEDDLE_ASSERT(std::ranges::all_of(cycle, [](const Node* node) { return node->as<Statement>() != nullptr; }));
  return StepSearch(cycle).run();
}

}  // namespace heddle
