// The part of a graph that lies between some values and others.

#pragma once

#include <set>
#include <string>
#include <vector>

#include "cli/files/graph_files.h"
#include "compiler/document/document.h"
#include "compiler/ir/graph.h"

namespace heddle::cli {

struct Cut {
  std::vector<InputSpec> inputs;
  std::vector<DimSpec> dims;        // For the names in those inputs.
  std::set<std::string> constants;  // A variable is among them, and stands for its initial value.
  std::set<size_t> nodes;           // By their places in the document.
  std::vector<NameSpec> outputs;
};

// The names in the arguments of --from or --to, which have commas between. A name may itself hold a comma.
std::vector<std::string> listed_names(const Document& document, const std::vector<std::string>& lists);

// With nothing in `from`, it starts at the graph's inputs. The other inputs' types are left for `add_types`. A name
// that doesn't exist is an InputError, and so are values that don't separate the outputs from the graph's inputs.
Cut find_cut(const Document& document, const std::vector<std::string>& from, const std::vector<std::string>& to);

// Gives each of the cut's inputs the type of the typed graph's output of that name. A ranged dim becomes a name.
void add_types(Cut& cut, const Graph& typed);

// A document that has only the cut.
Document part_of(Document document, const Cut& cut);

// The cut as a graph file for that output. `document` was read from these bytes, and from `includes`.
GraphFile write_part(const Document& document, const std::string& path, const Bytes& bytes, const Cut& cut,
                     const GraphOutput& output, const std::vector<std::string>& includes);

}  // namespace heddle::cli
