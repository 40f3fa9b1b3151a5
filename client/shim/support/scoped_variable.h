#pragma once

#include <string>

namespace gpuslice::shim {

// Sets an environment variable while it lives, for cuInit to read. Other threads may read the
// environment meanwhile, so it frees nothing that they could be looking at. Not thread-safe.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const std::string name_;
  char* programs_ = nullptr;  // Its entry in the environment.
  char* ours_ = nullptr;
};

}  // namespace gpuslice::shim
