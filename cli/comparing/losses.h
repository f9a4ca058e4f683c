// Which scopes lose most when their products round their operands, and how many must stay wide.
//
// Error is handed on, so most of a late node's is not its own. To tell the two apart, the graph runs once in f32, and
// then once as asked, with each node reading its operands from the first run. What is wrong then, each node made
// itself.
#pragma once

#include <string>
#include <vector>

#include "cli/running/runner.h"

namespace heddle::cli {

struct ScopeLoss {
  std::string scope;
  std::string value;  // The one with the most error of its own.
  double relative;
};

// The errors are relative L2 errors against the run in f32. One that is not finite is an infinity.
struct LossReport {
  std::vector<ScopeLoss> scopes;  // The worst first. A node that has no scope is in none of them.
  size_t kept = 0;                // With this many of those in f32...
  double before = 0, after = 0;   // ...the worst output's error goes from the one to the other.
};

// `names` are the values that nodes make and that are not constant.
LossReport find_losses(const Setup& setup, const Document& document, const Feed& feed,
                       const std::vector<std::string>& names);

// The argument of --scope that keeps a scope wide.
std::string wide_flag(const std::string& scope);

}  // namespace heddle::cli
