#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/terms/term.h"

namespace heddle {

// Prints terms that share subterms. The larger ones that recur get names, so the text grows only as the terms do.
class TermPrinter {
 public:
  // `tensor` names what a Read reads. If `size` is set, it spells each Size.
  TermPrinter(std::span<const Term> roots, std::function<std::string(int id)> tensor,
              std::function<std::string(Term)> size = {});

  std::string print(Term root);
  // "t0 = ..." for each name that has been used since the last call.
  std::vector<std::string> take_definitions();

 private:
  std::string name(Term term, Term root);
  std::string spell(Term term);

  std::function<std::string(int)> tensor_;
  std::function<std::string(Term)> size_;
  std::unordered_set<Term> shared_;
  std::unordered_map<Term, std::string> names_;
  std::vector<std::string> definitions_;
};

}  // namespace heddle
