// Writing a graph file, for `import`, `extract` and `grad`.
#pragma once

#include <string>
#include <vector>

#include "compiler/frontend/json/json.h"
#include "compiler/frontend/json/writer.h"

namespace heddle::cli {

// Respells the paths in a graph file that moves from one folder to another.
void move_paths(Json& graph, const std::string& from, const std::string& to);

struct GraphOutput {
  std::string path = "-", depfile;

  // As the graph spells them: the file for its weights, and the files that it includes.
  std::string weights_name() const;
  std::vector<std::string> paths_to(std::vector<std::string> includes) const;

  // It refuses to replace one of the sources, or weights that Heddle didn't write.
  void write(const GraphFile& file, const std::vector<std::string>& sources) const;
};

}  // namespace heddle::cli
