#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "protos/agent.pb.h"

namespace gpuslice {

struct FabricSituation {
  bool supported = false;                 // By all of the slice's GPUs.
  std::vector<unsigned> channels;         // The IMEX channels that the agent may give out.
  std::vector<unsigned> taken;            // Those that other groups have.
  std::optional<unsigned> group_channel;  // The one that the slice's own group has.
};

struct HandleChoice {
  std::optional<unsigned> channel;  // Set for fabric handles.
  std::string note;                 // Why `auto` fell back to POSIX fds.
};

// Whoever has a channel can import all that is exported on it, so each group gets one of its own.
absl::StatusOr<HandleChoice> ChooseHandles(v1::HandleType wanted, const FabricSituation& situation);

}  // namespace gpuslice
