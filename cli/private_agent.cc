#include "cli/private_agent.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/layout.h"
#include "cli/find_agent.h"
#include "cli/spawn.h"
#include "common/daemon.h"
#include "common/lookup.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "control/agent_client.h"

namespace gpuslice::cli {
namespace {

fs::path PrivateRoot() {
  std::error_code error;
  fs::path temporary = fs::temp_directory_path(error);
  // A socket's path has little room.
  if (error || temporary.native().size() > 60) temporary = "/tmp";
  return fs::absolute(temporary) / absl::StrCat("gpuslice-", geteuid());
}

// Anyone can make that directory first, and the command loads libraries from under it.
absl::StatusOr<bool> IsOurs(const fs::path& directory) {
  struct stat status {};
  if (lstat(directory.c_str(), &status) != 0) {
    if (errno == ENOENT) return false;
    return FileError("look at", directory);
  }
  return S_ISDIR(status.st_mode) && status.st_uid == geteuid() && (status.st_mode & 022) == 0;
}

}  // namespace

absl::StatusOr<std::vector<fs::path>> PrivateStateDirs() {
  ASSIGN_OR_RETURN(const bool ours, IsOurs(PrivateRoot()));
  return ours ? ListDirectory(PrivateRoot()) : std::vector<fs::path>();
}

absl::Status PrivateAgent::Spawn() {
  log_.Reset(memfd_create("gpuslice-agent-log", MFD_CLOEXEC));
  if (!log_.valid()) return FileError("make a log for", "gpuslice-agent");
  std::vector<std::string> command = {ProgramDir() / "gpuslice-agent", "--state-dir", *state_dir_,
                                      "--on-demand", "--exit-when-idle"};
  if (temporary_) command.emplace_back("--remove-state-dir");  // It may outlive this process.
  if (!simulate_.empty()) command.insert(command.end(), {"--simulate", simulate_});
  ASSIGN_OR_RETURN(pid_, SpawnDetached(command, log_.get()));
  return absl::OkStatus();
}

absl::Status PrivateAgent::LastWords() const {
  const absl::StatusOr<std::string> text = ReadFile(absl::StrCat("/proc/self/fd/", log_.get()));
  RETURN_IF_ERROR(Annotate(text.status(), "gpuslice-agent ended, and its log is lost"));
  const std::string log = Trim(*text);
  const std::string line = log.substr(log.rfind('\n') + 1);
  return absl::FailedPreconditionError(
      line.empty() ? "gpuslice-agent ended without a word; run it by hand to see why"
                   : absl::StripPrefix(line, "gpuslice-agent: "));
}

absl::Status PrivateAgent::Start() {
  if (!state_dir_) {
    const fs::path root = PrivateRoot();
    mkdir(root.c_str(), 0711);
    ASSIGN_OR_RETURN(const bool ours, IsOurs(root));
    if (!ours) {
      return absl::PermissionDeniedError(absl::StrCat(
          "cannot use ", root.string(), " as a directory of this user's own; give a --state-dir"));
    }
    state_dir_ = root / RandomId(8);
    temporary_ = true;
  }
  RETURN_IF_ERROR(Spawn());
  AgentClient client(*state_dir_);
  const auto start = std::chrono::steady_clock::now();
  for (absl::Status probe; !(probe = ProbeAgent(client.state_dir())).ok();) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waitpid(pid_, nullptr, WNOHANG) == pid_) {
      pid_ = 0;
      absl::Status why = LastWords();
      // Another command's agent is starting there, or ending.
      if (!absl::StartsWith(why.message(), "another agent") || waited > std::chrono::seconds(10))
        return why;
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      RETURN_IF_ERROR(Spawn());
    }
    if (waited > std::chrono::minutes(2)) {
      if (!absl::IsNotFound(probe)) return probe;
      return absl::DeadlineExceededError(
          "gpuslice-agent didn't start in 2 minutes; check nvidia-smi");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return absl::OkStatus();
}

absl::Status PrivateAgent::StartMps() {
  ASSIGN_OR_RETURN(const pid_t pid, SpawnDetached({ProgramDir() / layout::kMpsProgram,
                                                   "--state-dir", *state_dir_, "--exit-with-agent"},
                                                  log_.get()));
  while (true) {
    const bool ended =
        waitpid(pid, nullptr, WNOHANG) != 0;  // Perhaps because another serves there.
    ASSIGN_OR_RETURN(const bool listens,
                     IsThere(*state_dir_ / layout::kMpsDir / layout::kMpsSocket));
    if (listens) return absl::OkStatus();
    if (ended) return LastWords();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void PrivateAgent::Reaped(pid_t pid, int wait_status) {
  if (pid != pid_) return;
  pid_ = 0;
  if (!WIFSIGNALED(wait_status)) return;
  std::this_thread::sleep_for(std::chrono::milliseconds(100));  // In case it dies at every start.
  ExitStatus("gpuslice", Spawn());
}

PrivateAgent::~PrivateAgent() {
  if (pid_ != 0) {
    const absl::StatusOr<v1::Status> status = AgentClient(*state_dir_).GetStatus();
    if (status.ok() && !status->slices().empty()) return;
    kill(pid_, SIGTERM);
    for (int tries = 0; waitpid(pid_, nullptr, WNOHANG) == 0; ++tries) {
      if (tries == 3000) return;  // It has just been given another command's slice.
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  std::error_code ignored;
  if (temporary_) fs::remove_all(*state_dir_, ignored);
}

}  // namespace gpuslice::cli
