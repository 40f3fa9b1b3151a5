// The input is a program's CUDA_VISIBLE_DEVICES.

#include "client/shim/support/visible_devices.h"
#include "tests/fuzz/fuzzer.h"

namespace gpuslice {

void Fuzz(std::string_view input) {
  const std::vector<std::string> uuids = {"GPU-ab12-01", "GPU-ab34-02"};
  const std::string chosen = shim::ChooseDevices(std::string(input).c_str(), uuids);
  Require(shim::ChooseDevices(chosen.c_str(), uuids) == chosen, "it names only the slice's GPUs");
}

}  // namespace gpuslice
