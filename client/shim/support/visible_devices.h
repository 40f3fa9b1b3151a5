#pragma once

#include <string>
#include <vector>

namespace gpuslice::shim {

// Returns the value of CUDA_VISIBLE_DEVICES that shows the driver what the program's `setting`,
// which may be null, would show on a machine that has only the GPUs with these `uuids`.
std::string ChooseDevices(const char* setting, const std::vector<std::string>& uuids);

// Gives the variable that value while it lives, for cuInit to read. Other threads may read the
// environment meanwhile, so it frees nothing that they could be looking at.
class VisibleDevices {
 public:
  explicit VisibleDevices(const std::vector<std::string>& uuids);
  VisibleDevices(const VisibleDevices&) = delete;
  ~VisibleDevices();

 private:
  char* programs_ = nullptr;  // Its entry in the environment.
  char* ours_ = nullptr;
};

}  // namespace gpuslice::shim
