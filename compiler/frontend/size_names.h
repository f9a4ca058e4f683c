// What the named dims that are not fixed stand for. As a rule each is a size of its own. But exporters give a name to a
// length that follows from others:
//
//   mask: i64[batch,total]   and a node requires   total == past + tokens
//
// The graph is then typed again, with `mask: i64[batch,past+tokens]`, so that later passes see one dim and not two.
//
// A name with neither a value nor a range is *open*. It gets a wide range for a first typing, in which it may be
// settled in one of three ways. Each only decides which inputs the program takes, and never what it computes for them.
//
//   1. It must equal arithmetic on other sizes, as above.
//   2. A requirement holds if it equals such arithmetic, as min(total, past + tokens) == past + tokens does.
//   3. It is the length of a mask that nodes only look into: no output and no float input has it, and some output has
//      a dim such as past + tokens. It stays a size of its own, with room for that dim.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/document/document.h"

namespace heddle {

class SizeNames {
 public:
  explicit SizeNames(std::map<std::string, SizeRange> ranges);

  // For a name that has a range, and for an open one. Where no name has a range, an open one is refused at once.
  Dim ranged(const std::string& name);
  Dim open(const std::string& name, const InputSpec& input);

  // A name that stands for arithmetic keeps its range, as a requirement.
  void require_ranges(Builder& builder) const;
  // Reads a typed graph's requirements. True if it must be typed again, since a name has a new meaning.
  bool learn(const Graph& graph);
  // Throws an InputError for the first name that is still open, if any is.
  void refuse_open() const;

 private:
  struct Name {
    std::string text;
    Dim size;                         // By itself.
    std::optional<Dim> meaning;       // In sizes that stand for themselves.
    const InputSpec* open = nullptr;  // While it is open, the first input that has it.
  };

  Dim add(const std::string& text, SizeRange range, const InputSpec* open);
  Term with_meanings(Term term) const;
  // Whether a name may stand for it: it has no measured size and no open one, and isn't made from that name.
  bool may_mean(const Name& name, Term value) const;
  bool solve(Term equation, bool for_open);
  bool satisfy(Term equation);
  bool make_room(const Graph& graph);
  void settle(Name& name, Dim meaning);

  std::map<std::string, SizeRange> ranges_;
  int64_t widest_ = 0;       // The top of an open name's range.
  std::vector<Name> names_;  // In the order of their first use.
};

}  // namespace heddle
