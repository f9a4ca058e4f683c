#include "passes/rewrite/recording.h"

#include <algorithm>
#include <iterator>

#include "compiler/ir/transcript.h"

namespace heddle::rewrite {

void record_firing(const Match& match, const Replacement& replacement, size_t first, Transcript& transcript) {
  Firing firing{.rule = match.rule->name(),
                .location = match.root().origin.location,
                .operands = match.operands(),
                .results = replacement.results};
  std::move(transcript.nodes.begin() + first, transcript.nodes.end(), std::back_inserter(firing.nodes));
  transcript.nodes.resize(first);
  for (const Node* node : match.nodes) {
    std::ranges::copy_if(node->outputs, std::back_inserter(firing.interior), [&](Value* value) {
      return std::ranges::count(firing.results, value, &std::pair<Value*, Value*>::first) == 0;
    });
  }
  transcript.rewrites.emplace_back(std::move(firing));
}

}  // namespace heddle::rewrite
