#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "agent/flags.h"
#include "agent/metrics.h"
#include "agent/node.h"
#include "agent/periodic.h"
#include "agent/service.h"
#include "common/daemon.h"
#include "common/http_server.h"
#include "common/layout.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "protos/rpc.h"
#include "sim/install.h"

namespace gpuslice {
namespace {

constexpr absl::Duration kRound = absl::Milliseconds(100);

// Returns the directory, locked against a second agent for as long as it stays open.
absl::StatusOr<UniqueFd> ClaimStateDir(const fs::path& path) {
  RETURN_IF_ERROR(CheckSocketPath(path / layout::kAgentSocket));
  std::error_code ignored;
  const absl::Status made =
      fs::exists(path, ignored) ? absl::OkStatus() : MakeDirectory(path, 0755);
  UniqueFd directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!made.ok() || !directory.valid() || access(path.c_str(), W_OK) != 0) {
    const absl::Status why = made.ok() ? FileError("use the state directory", path) : made;
    return absl::Status(why.code(),
                        absl::StrCat(why.message(), "; choose another with --state-dir"));
  }
  if (flock(directory.get(), LOCK_EX | LOCK_NB) != 0) {
    return absl::AlreadyExistsError(absl::StrCat("another agent is using ", path.string(),
                                                 "; stop it, or choose another --state-dir"));
  }
  return directory;
}

// Each chunk is an open file.
void RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

HttpServer::Pages PagesOf(const Node& node, const Periodic& watchdog) {
  auto healthy = [&](std::chrono::seconds limit) -> absl::StatusOr<std::string> {
    if (watchdog.Stuck(limit)) return absl::UnavailableError("the watchdog is stuck in the driver");
    return "ok";
  };
  return {{"/metrics", [&node] { return RenderMetrics(node.Status()); }},
          {"/healthz", [=] { return healthy(std::chrono::seconds(60)); }},
          {"/readyz", [=] { return healthy(std::chrono::seconds(10)); }}};
}

absl::Status Serve(const AgentFlags& flags) {
  if (const std::optional<fs::path>& dir = flags.hardware.simulator_dir) {
    const std::string error =
        sim::Install(*dir, flags.simulate, InstalledLibraryDir(layout::kInstalledSim));
    if (!error.empty()) return absl::InvalidArgumentError("--simulate: " + error);
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Hardware> hardware, Hardware::Open(flags.hardware));
  const Host host;
  Events events;
  ASSIGN_OR_RETURN(const std::unique_ptr<Node> node,
                   Node::Open(flags.node, *hardware, host, events));

  const Periodic watchdog(kRound, [&] { node->Watch(); });
  const Periodic janitor(kRound, [&, first_slice_by = host.Now() + std::chrono::seconds(10)] {
    node->Tidy();
    if (flags.exit_when_idle && (node->has_had_slices() || host.Now() > first_slice_by) &&
        node->CloseIfEmpty()) {
      kill(getpid(), SIGTERM);
    }
  });
  std::unique_ptr<HttpServer> http;
  if (!flags.metrics_address.empty()) {
    ASSIGN_OR_RETURN(http, HttpServer::Start(flags.metrics_address, PagesOf(*node, watchdog)));
  }
  const fs::path socket = flags.node.state_dir / layout::kAgentSocket;
  ASSIGN_OR_RETURN(const std::unique_ptr<Service> service, Service::Start(socket, *node, events));

  const v1::Status status = node->Status();
  if (status.simulated())
    spdlog::warn("the GPUs are simulated ({}); no kernel will run", flags.simulate);
  for (const v1::Gpu& gpu : status.gpus()) {
    spdlog::info("{} ({}): {} for slices", gpu.uuid(), gpu.name(),
                 FormatSize(gpu.capacity_bytes()));
  }
  spdlog::info("gpuslice-agent {} serves {} slices on {}", Version(), status.slices_size(),
               socket.string());

  // A private agent may be serving the slices of other commands too, and then stays for them.
  do {
    WaitForStopSignal();
  } while (flags.exit_when_idle && !node->CloseIfEmpty());
  return absl::OkStatus();
}

absl::Status Run(int argc, char** argv) {
  ASSIGN_OR_RETURN(const std::optional<AgentFlags> flags, ParseAgentFlags(argc, argv));
  if (!flags) return absl::OkStatus();
  InitDaemon();
  RaiseFileLimit();
  umask(022);
  const fs::path& state_dir = flags->node.state_dir;
  ASSIGN_OR_RETURN(const UniqueFd claim, ClaimStateDir(state_dir));
  RETURN_IF_ERROR(Serve(*flags));
  if (flags->exit_when_idle) {
    std::error_code ignored;
    for (const char* name : {layout::kLedger, layout::kSlicesDir})
      fs::remove(state_dir / name, ignored);
    if (flags->hardware.simulator_dir) fs::remove_all(*flags->hardware.simulator_dir, ignored);
    if (flags->remove_state_dir) fs::remove(state_dir, ignored);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpuslice

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a bug should abort.
  return gpuslice::ExitStatus("gpuslice-agent", gpuslice::Run(argc, argv));
}
