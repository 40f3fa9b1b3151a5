#include "agent/fabric.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace gpuslice {

absl::StatusOr<HandleChoice> ChooseHandles(v1::HandleType wanted,
                                           const FabricSituation& situation) {
  if (wanted == v1::HANDLE_TYPE_POSIX) return HandleChoice{};
  absl::Status why = absl::OutOfRangeError("the GPU doesn't support fabric handles");
  if (situation.supported) {
    if (situation.group_channel) return HandleChoice{situation.group_channel};
    for (unsigned channel : situation.channels) {
      if (std::ranges::count(situation.taken, channel) == 0) return HandleChoice{channel};
    }
    why = situation.channels.empty()
              ? absl::OutOfRangeError("there is no IMEX channel in /dev/nvidia-caps-imex-channels")
              : absl::ResourceExhaustedError("every IMEX channel belongs to another pod");
  }
  if (wanted == v1::HANDLE_TYPE_AUTO) return HandleChoice{.note = std::string(why.message())};
  return absl::Status(why.code(), absl::StrCat("cannot use fabric handles: ", why.message(),
                                               "; ask for the handle type auto or posix instead"));
}

}  // namespace gpuslice
