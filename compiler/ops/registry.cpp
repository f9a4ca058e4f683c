#include "compiler/ops/registry.h"

#include "runtime/support/text.h"

namespace heddle {

void Registry::add(Op op) { add(std::make_shared<const Op>(std::move(op))); }

void Registry::add(std::shared_ptr<const Op> op) {
  std::string name = op->name;
  const bool is_new = ops_.emplace(std::move(name), std::move(op)).second;
  HEDDLE_ASSERT(is_new);
}

std::shared_ptr<const Op> Registry::find(std::string_view name) const {
  std::shared_ptr<const Op> op = find_added(name);
  return op || !find_bundled_ ? op : find_bundled_(name);
}

std::shared_ptr<const Op> Registry::find_added(std::string_view name) const {
  const auto found = ops_.find(name);
  return found == ops_.end() ? nullptr : found->second;
}

Registry::Table Registry::all() const {
  Table ops = ops_;
  if (list_bundled_) ops.merge(list_bundled_());
  return ops;
}

std::shared_ptr<const Op> Registry::get(std::string_view name, const Location& location) const {
  if (auto op = find(name)) return op;
  std::vector<std::string> names;
  for (const auto& entry : all()) names.push_back(entry.first);
  fail_input(location, "unknown op {}{}", quote(name), suggestion(name, names));
}

}  // namespace heddle
