// A golden case's files. Paths here are relative to the case's folder, which must be the current one.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/files/outputs.h"
#include "cli/running/steps.h"
#include "compiler/document/document.h"

namespace heddle::cli {

// How a case is run.
struct CaseOptions {
  Setup setup;
  StepOptions steps;
  ToleranceOptions tolerance;
  bool check_spills = false;
  // Applies the "flags" of a case.json.
  void (*read_flags)(std::span<const std::string> words, CaseOptions& options) = nullptr;
};

// The folders at or under these paths that hold a case, sorted within each path. A missing path is an InputError.
std::vector<std::string> find_cases(const std::vector<std::string>& paths);

// So that the command line's files can still be found from a case's folder.
void make_paths_absolute(Setup& setup);

// Whether "emu" or "emu:sm_80", say, covers the device that is named in full.
bool covers(std::string_view pattern, std::string_view device);

// One run's inputs and expected outputs.
struct DataSet {
  std::string onnx_folder;  // "test_data_set_0", or "" for inputs/ and expected/.

  std::vector<NamedTensor> read_inputs(std::span<const InputSpec> declared, bool cast) const;
  std::string expected_path(size_t position, std::string_view name) const;
  // Every file that holds an expected output.
  std::vector<std::string> expected_paths() const;
  // Nothing if there is no such file.
  std::optional<Tensor> read_expected(const std::string& path) const;
  void write_expected(const std::string& path, const NamedTensor& output) const;
  Tolerance default_tolerance(DType dtype) const;
};

// In a case that has --each: every file that holds a step's expected outputs.
std::vector<std::string> expected_step_paths();

struct Case {
  CaseOptions options;  // The command line's, with the case's graph, tolerances and flags laid over them.
  std::vector<std::string> devices;
  std::vector<std::pair<std::string, int64_t>> rules;
  std::optional<std::vector<std::string>> error;
  std::vector<DataSet> data_sets;  // At least one.

  bool allows(std::string_view device) const;
};

// Makes the folder the current one, and reads it.
Case enter_case(const std::string& folder, const CaseOptions& options);

bool file_exists(const std::string& path);

}  // namespace heddle::cli
