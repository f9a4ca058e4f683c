// A launch in the form that the driver takes.
#pragma once

#include <array>

#include "runtime/cuda/driver.h"
#include "runtime/program/program.h"

namespace heddle {

class LaunchConfig {
 public:
  // `size` replaces the launch's own. It must be within a GPU's limits.
  LaunchConfig(const Launch& launch, const LaunchSize& size, bool starts_early, CUstream stream);
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID attribute);

  std::array<CUlaunchAttribute, 3> attributes_{};
  CUlaunchConfig config_{};  // It points to those.
};

}  // namespace heddle
