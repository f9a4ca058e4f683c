#include "cli/reports/scope_times.h"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "cli/terminal/terminal.h"
#include "compiler/ir/scopes.h"
#include "runtime/support/escape.h"

namespace heddle::cli {
namespace {

constexpr double kLeastShare = 0.02;

class ScopeTree {
 public:
  explicit ScopeTree(const ScopeTimes& times) : times_(times) {
    for (const auto& [path, milliseconds] : times) {
      if (!path.empty()) children_[parent_scope(path)].push_back(path);
    }
  }

  std::string text() {
    add_rows_below({""}, "");
    return table(rows_, "lrr");
  }

 private:
  struct Group {
    std::string name;
    std::vector<std::string_view> scopes;
    double milliseconds = 0;
  };

  void add_rows_below(const std::vector<std::string_view>& parents, const std::string& indent) {
    std::map<std::string_view, Group> by_stem;
    for (const std::string_view parent : parents) {
      for (const std::string_view path : children_[parent]) {
        const std::string_view name = path.substr(path.rfind('/') + 1);
        const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
        Group& group = by_stem[stem];
        group.name = group.scopes.empty() || group.name == name ? std::string(name) : std::string(stem) + "*";
        group.scopes.push_back(path);
        group.milliseconds += times_.at(std::string(path));
      }
    }
    std::vector<Group> groups;
    for (auto& [stem, group] : by_stem) groups.push_back(std::move(group));
    std::ranges::sort(groups, {}, [](const Group& group) { return std::pair(-group.milliseconds, group.name); });
    for (const auto& [name, scopes, milliseconds] : groups) {
      const double share = milliseconds / times_.at("");
      if (!(share >= kLeastShare)) break;
      rows_.push_back(
          {indent + printable(name), fmt::format("{:.3f}", milliseconds), fmt::format("{:.1f}%", 100 * share)});
      add_rows_below(scopes, indent + "  ");
    }
  }

  const ScopeTimes& times_;
  std::map<std::string_view, std::vector<std::string_view>> children_;
  std::vector<std::vector<std::string>> rows_ = {{"scope", "ms", "share"}};
};

}  // namespace

void add_time(ScopeTimes& times, std::string_view scope, double milliseconds) {
  for (; !scope.empty(); scope = parent_scope(scope)) times[std::string(scope)] += milliseconds;
  times[""] += milliseconds;
}

std::string scope_table(const ScopeTimes& times) { return times.size() > 1 ? ScopeTree(times).text() : ""; }

}  // namespace heddle::cli
