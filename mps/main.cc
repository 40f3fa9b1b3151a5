// The agent sends a server's name, as MpsServerName makes it. The answer is a word and that
// server's pipe directory, or an error's message.

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <array>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/layout.h"
#include "common/command_line.h"
#include "common/daemon.h"
#include "common/lookup.h"
#include "common/state_dir.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "mps/control_daemon.h"
#include "protocol/packet.h"

namespace gpuslice::mps {
namespace {

struct Options {
  fs::path state_dir;
  std::optional<fs::path> driver_root;
  bool exit_with_agent = false;
};
using Daemons = std::map<std::string, std::unique_ptr<ControlDaemon>>;

absl::StatusOr<UniqueFd> OpenServer(const Options& options, Daemons& daemons,
                                    const std::string& name) {
  if (!daemons.contains(name)) {
    const fs::path dir = options.state_dir / layout::kMpsDir / RandomId(8);
    ASSIGN_OR_RETURN(auto daemon, ControlDaemon::Start(dir, name.substr(0, name.find(' ')),
                                                       options.driver_root));
    daemons[name] = std::move(daemon);
    spdlog::info("started MPS for {} in {}", Quote(name), dir.string());
  }
  return daemons[name]->OpenForClient(/*in_pod=*/!name.ends_with(' '));
}

void Answer(const Options& options, Daemons& daemons, const UniqueFd& socket) {
  const timeval patience{.tv_sec = 1};
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  std::array<char, 4096> buffer{};
  const std::optional<wire::Packet> request = wire::ReceivePacket(socket.get(), buffer, 0);
  if (!request || request->bytes.empty()) return;
  const absl::StatusOr<UniqueFd> pipes =
      OpenServer(options, daemons, {request->bytes.begin(), request->bytes.end()});
  if (pipes.ok()) {
    wire::SendPacket(socket.get(), "ok", std::array{pipes->get()});
  } else {
    spdlog::error("{}", Message(pipes.status()));
    wire::SendPacket(socket.get(), Message(pipes.status()), {});
  }
}

absl::Status Serve(const Options& options) {
  const fs::path dir = options.state_dir / layout::kMpsDir;
  RETURN_IF_ERROR(OpenStateDir(options.state_dir).status());
  RETURN_IF_ERROR(MakeDirectory(dir, 0700));
  ASSIGN_OR_RETURN(const UniqueFd claim, OpenStateDir(dir));
  if (flock(claim.get(), LOCK_EX | LOCK_NB) != 0)
    return absl::AlreadyExistsError(absl::StrCat("another is using ", dir.string(), "; stop it"));
  std::error_code ignored;
  ASSIGN_OR_RETURN(const std::vector<fs::path> leftovers, ListDirectory(dir));
  for (const fs::path& left : leftovers) fs::remove_all(left, ignored);
  const UniqueFd listener = wire::ListenAt(dir, layout::kMpsSocket, 0600);
  if (!listener.valid()) return FileError("listen in", dir);
  spdlog::info("{} {} serves {}", layout::kMpsProgram, Version(), options.state_dir.string());

  auto agent_has_left = [&] {
    return !IsThere(options.state_dir / layout::kAgentSocket).value_or(true);
  };
  for (Daemons daemons; !StopSignalWithin(absl::ZeroDuration());) {
    pollfd wait{.fd = listener.get(), .events = POLLIN};
    poll(&wait, 1, daemons.empty() && !options.exit_with_agent ? 1000 : 200);
    // A server that nobody pays for any more would take from the GPU's headroom.
    std::erase_if(daemons, [](auto& entry) {
      return entry.second->HasEnded() || !entry.second->HasClients();
    });
    if (const UniqueFd socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
        socket.valid())
      Answer(options, daemons, socket);
    if (options.exit_with_agent && daemons.empty() && agent_has_left()) break;
  }
  fs::remove_all(dir, ignored);
  if (options.exit_with_agent) fs::remove(options.state_dir, ignored);  // If nothing else is there.
  return absl::OkStatus();
}

absl::Status Run(int argc, char** argv) {
  Options options;
  std::string state_dir = layout::kDefaultStateDir;
  std::string driver_root;
  CLI::App app("Runs NVIDIA's MPS servers for concurrent slices.", layout::kMpsProgram);
  app.footer("Example:\n  gpuslice-mps --state-dir /var/lib/gpuslice");
  app.set_version_flag("--version", absl::StrCat(layout::kMpsProgram, " ", Version()));
  app.add_option("--state-dir", state_dir, "The agent's state directory")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--driver-root", driver_root,
                 "The directory under which NVIDIA's driver is installed")
      ->type_name("DIR");
  app.add_flag("--exit-with-agent", options.exit_with_agent)->group("");  // For `gpuslice run`.
  ASSIGN_OR_RETURN(const bool go_on, ParseCommandLine(app, argc, argv));
  if (!go_on) return absl::OkStatus();
  ASSIGN_OR_RETURN(options.state_dir, StateDirFrom(state_dir));
  if (!driver_root.empty()) options.driver_root = fs::absolute(driver_root);
  InitDaemon();
  return Serve(options);
}

}  // namespace
}  // namespace gpuslice::mps

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a bug should abort.
  return gpuslice::ExitStatus(gpuslice::layout::kMpsProgram, gpuslice::mps::Run(argc, argv));
}
