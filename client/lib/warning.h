#pragma once

#include <atomic>
#include <cstdio>
#include <string>

namespace gpuslice::lib {

// Writes a line to standard error the first time that it is given.
class Warning {
 public:
  void Give(const std::string& text) {
    if (!given_.exchange(true)) std::fprintf(stderr, "gpuslice: warning: %s\n", text.c_str());
  }

 private:
  std::atomic<bool> given_ = false;
};

}  // namespace gpuslice::lib
