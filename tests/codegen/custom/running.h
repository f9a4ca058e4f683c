// Takes a graph through its rules to its results on a device, as the command line does.
#pragma once

#include <string>
#include <vector>

#include "runtime/program/program.h"

namespace heddle::testing {

struct Run {
  // The outputs as "f32[2] 1.0 2.0; i32[] 3", or the error's message.
  std::string results;
  Program program;  // It has been through its file format.
};

// The text stands for a file in `folder` of the checkout. Each input holds 1, 2, 3 and so on.
Run run_graph(const std::string& json, const std::string& device, const std::vector<std::string>& plugins = {},
              const std::string& folder = "testdata/ptx");

}  // namespace heddle::testing
