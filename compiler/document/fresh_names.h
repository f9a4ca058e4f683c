// Hands out names, none of them twice.
#pragma once

#include <string>
#include <unordered_map>

namespace heddle {

class FreshNames {
 public:
  // False if it was taken already.
  bool take(const std::string& name) { return repeats_.try_emplace(name, 1).second; }

  // The name itself if it is free, and else the first of NAME_2, NAME_3... that is.
  std::string like(const std::string& wanted) {
    std::string name = wanted;
    while (!take(name)) name = wanted + "_" + std::to_string(++repeats_.at(wanted));
    return name;
  }

 private:
  std::unordered_map<std::string, int> repeats_;
};

}  // namespace heddle
