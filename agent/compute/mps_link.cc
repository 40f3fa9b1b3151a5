#include "agent/compute/mps_link.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/layout.h"
#include "protocol/packet.h"

namespace gpuslice {

std::string MpsServerName(const std::string& name_space, std::vector<std::string> gpu_uuids) {
  std::ranges::sort(gpu_uuids);
  return absl::StrCat(absl::StrJoin(gpu_uuids, ","), " ", name_space);
}

absl::StatusOr<UniqueFd> OpenMpsServer(const fs::path& state_dir, const std::string& name) {
  const UniqueFd socket = wire::ConnectTo(state_dir / layout::kMpsDir, layout::kMpsSocket);
  if (!socket.valid())
    return absl::UnavailableError(absl::StrCat(layout::kMpsProgram, " isn't running on this node"));
  const timeval patience{.tv_sec = 5};
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  std::array<char, 1024> text{};
  std::optional<wire::Packet> answer = wire::SendPacket(socket.get(), name, {})
                                           ? wire::ReceivePacket(socket.get(), text, 1)
                                           : std::nullopt;
  if (!answer || answer->bytes.empty())
    return absl::UnavailableError(absl::StrCat(layout::kMpsProgram, " doesn't answer"));
  if (answer->fds.empty())
    return absl::UnavailableError(std::string(answer->bytes.begin(), answer->bytes.end()));
  return std::move(answer->fds[0]);
}

}  // namespace gpuslice
