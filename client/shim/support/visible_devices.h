#pragma once

#include <string>
#include <vector>

namespace gpuslice::shim {

inline constexpr char kVisibleDevices[] = "CUDA_VISIBLE_DEVICES";

// Returns the value of CUDA_VISIBLE_DEVICES that shows the driver what the program's `setting`,
// which may be null, would show on a machine that has only the GPUs with these `uuids`.
std::string ChooseDevices(const char* setting, const std::vector<std::string>& uuids);

}  // namespace gpuslice::shim
