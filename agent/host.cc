#include "agent/host.h"

#include <sys/socket.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/layout.h"
#include "common/text.h"

namespace gpuslice {
namespace {

// Indexes into Host::Stat.
constexpr size_t kState = 0;
constexpr size_t kParent = 1;
constexpr size_t kThreads = 17;
constexpr size_t kStartTime = 19;

}  // namespace

std::string Host::Read(pid_t pid, const char* file) const {
  return ReadFile(proc_ / absl::StrCat(pid) / file).value_or("");
}

std::vector<std::string> Host::Stat(pid_t pid) const {
  const std::string stat = Read(pid, "stat");
  const size_t name_end = stat.rfind(')');  // The name may have spaces and brackets of its own.
  if (name_end == std::string::npos) return {};
  return absl::StrSplit(stat.substr(name_end + 1), ' ', absl::SkipEmpty());
}

std::optional<ProcessId> Host::Identify(pid_t pid) const {
  const std::vector<std::string> stat = Stat(pid);
  ProcessId process{.pid = pid};
  if (stat.size() <= kStartTime || !absl::SimpleAtoi(stat[kStartTime], &process.start_time)) {
    return std::nullopt;
  }
  // The main thread is a zombie while the others are still ending, and they hold the files.
  const bool zombie = stat[kState] == "Z" || stat[kState] == "X";
  if (zombie && (stat[kThreads] == "1" || stat[kThreads] == "0")) return std::nullopt;
  return process;
}

pid_t Host::PeerOf(int socket) const {
  ucred peer{};
  socklen_t size = sizeof(peer);
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

bool Host::Kill(const ProcessId& process) const {
  return process.pid > 0 && Alive(process) && kill(process.pid, SIGKILL) == 0;
}

std::string Host::Describe(pid_t pid) const {
  return absl::StrCat("process ", pid, " (", Quote(Trim(Read(pid, "comm"))), ")");
}

pid_t Host::LocalPid(pid_t pid) const {
  const std::string status = Read(pid, "status");
  for (absl::string_view line : absl::StrSplit(status, '\n')) {
    pid_t local = 0;
    if (absl::StartsWith(line, "NSpid:") &&
        absl::SimpleAtoi(line.substr(line.rfind('\t') + 1), &local)) {
      return local;
    }
  }
  return pid;
}

std::vector<pid_t> Host::Lineage(pid_t pid) const {
  std::vector<pid_t> lineage;
  while (pid > 0 && std::ranges::find(lineage, pid) == lineage.end()) {
    lineage.push_back(pid);
    const std::vector<std::string> stat = Stat(pid);
    if (stat.size() <= kParent || !absl::SimpleAtoi(stat[kParent], &pid)) break;
  }
  return lineage;
}

std::string Host::MountedSlice(pid_t pid) const {
  const std::string target = absl::StrCat(layout::kContainerDir, "/", layout::kSliceDir);
  const std::string mounts = Read(pid, "mountinfo");
  for (absl::string_view line : absl::StrSplit(mounts, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    // An image's /run may be a link to elsewhere.
    if (fields.size() < 5 || !absl::EndsWith(fields[4], target)) continue;
    const fs::path source = fields[3];
    if (source.parent_path().filename() == layout::kSlicesDir) return source.filename();
  }
  return "";
}

bool Host::InPod(pid_t pid) const {
  // Seen from another cgroup namespace the path may lack "kubepods", but it has "pod" and the UID.
  const std::string groups = Read(pid, "cgroup");
  for (size_t at = 0; (at = groups.find("pod", at + 1)) != std::string::npos;) {
    const std::string uid = groups.substr(at + 3, 8);
    if ((groups[at - 1] == '/' || groups[at - 1] == '-') && uid.size() == 8 &&
        std::ranges::all_of(uid, absl::ascii_isxdigit)) {
      return true;
    }
  }
  return false;
}

std::string Host::BootId() const {
  return Trim(ReadFile(proc_ / "sys/kernel/random/boot_id").value_or(""));
}

}  // namespace gpuslice
