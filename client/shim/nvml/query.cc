#include "client/shim/nvml/query.h"

#include <algorithm>
#include <thread>

#include "base/layout.h"
#include "client/shim/support/cancellation.h"
#include "client/shim/support/slice_dir.h"

namespace gpuslice::shim {

const Nvml& RealNvml() {
  static const Nvml* const nvml = [] {
    auto* loaded = new Nvml;
    if (const std::string error = loaded->Load(layout::kRealNvml); !error.empty()) {
      Warn(error);
      *loaded = {};
    }
    return loaded;
  }();
  return *nvml;
}

nvmlReturn_t QuerySlice(uint32_t flags, std::vector<wire::Message>& gpus) {
  const Uncancellable uncancellable;
  const std::string directory = FindSliceDir();
  wire::Buffer buffer;
  for (int tries = 0; tries < 1500 && !SliceIsGone(directory); ++tries) {
    const UniqueFd socket = wire::Connect(directory);
    for (gpus.clear(); socket.valid();) {
      const wire::Message query{.head = {.op = wire::Op::kQuery,
                                         .gpu = static_cast<uint8_t>(gpus.size()),
                                         .flags = flags}};
      std::optional<wire::Message> answer =
          wire::Send(socket.get(), query) ? wire::Receive(socket.get(), buffer) : std::nullopt;
      if (answer && answer->head.result == wire::Result::kNotFound) return NVML_SUCCESS;
      if (!answer || answer->head.result != wire::Result::kOk) break;
      gpus.push_back(*std::move(answer));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return SliceIsGone(directory) ? NVML_ERROR_NO_PERMISSION : NVML_ERROR_TIMEOUT;
}

nvmlReturn_t QueryGpu(nvmlDevice_t device, uint32_t flags, wire::Message& gpu) {
  std::vector<wire::Message> gpus;
  if (const nvmlReturn_t result = QuerySlice(flags, gpus); result != NVML_SUCCESS) return result;
  const auto at = std::ranges::find(gpus, RealNvml().Uuid(device), &wire::Message::text);
  if (at == gpus.end()) return NVML_ERROR_NO_PERMISSION;
  gpu = std::move(*at);
  return NVML_SUCCESS;
}

}  // namespace gpuslice::shim
