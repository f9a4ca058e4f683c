// Writing a graph file, for `import`, `extract` and `grad`.
#pragma once

#include <string>
#include <vector>

#include "compiler/frontend/json/json.h"
#include "compiler/frontend/json/writer.h"

namespace heddle::cli {

// Respells the paths in a graph file that moves from one folder to another.
void move_paths(Json& graph, const std::string& from, const std::string& to);

// Whether the document is just what a JSON text says, so that the text can be edited in its place.
bool is_its_own_text(const Document& document, const std::string& source, const Bytes& bytes);

struct GraphOutput {
  std::string path = "-", depfile;

  // As the graph spells them: the file for its weights, and the files that it includes.
  std::string weights_name() const;
  std::vector<std::string> paths_to(std::vector<std::string> includes) const;

  // A document that was read from these bytes, written anew with its weights. A JSON file's ops, rules, scopes and
  // includes keep their text. The constants in `named` keep their names, however small.
  GraphFile written_anew(const Document& document, const std::string& source, const Bytes& bytes,
                         const std::vector<std::string>& named = {}) const;
  // It refuses to replace one of the sources, or weights that Heddle didn't write.
  void write(const GraphFile& file, const std::vector<std::string>& sources) const;
};

}  // namespace heddle::cli
