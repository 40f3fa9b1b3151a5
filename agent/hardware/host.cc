#include "agent/hardware/host.h"

#include <sys/socket.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/hardware/stopped_thread.h"
#include "base/layout.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice {
namespace {

// Indexes into the fields of `stat` that follow the name.
constexpr size_t kState = 0;
constexpr size_t kParent = 1;
constexpr size_t kThreads = 17;
constexpr size_t kStartTime = 19;

}  // namespace

absl::StatusOr<std::string> Host::Read(pid_t pid, const char* file) const {
  return ReadFile(proc_ / absl::StrCat(pid) / file);
}

absl::StatusOr<Host::Stat> Host::ReadStat(pid_t pid) const {
  ASSIGN_OR_RETURN(const std::string text, Read(pid, "stat"));
  const size_t name_end = text.rfind(')');  // The name may have spaces and brackets of its own.
  const std::vector<std::string> fields =
      absl::StrSplit(text.substr(name_end + 1), ' ', absl::SkipEmpty());
  Stat stat{.id = {.pid = pid}};
  if (name_end == std::string::npos || fields.size() <= kStartTime ||
      !absl::SimpleAtoi(fields[kStartTime], &stat.id.start_time) ||
      !absl::SimpleAtoi(fields[kParent], &stat.parent)) {
    return absl::DataLossError(absl::StrCat("the stat file of process ", pid, " is malformed"));
  }
  // The main thread is a zombie while the others are still ending, and they hold the files.
  const bool zombie = fields[kState] == "Z" || fields[kState] == "X";
  stat.ended = zombie && (fields[kThreads] == "1" || fields[kThreads] == "0");
  stat.stopped = fields[kState] == "T";
  return stat;
}

absl::StatusOr<ProcessId> Host::Identify(pid_t pid) const {
  ASSIGN_OR_RETURN(const Stat stat, ReadStat(pid));
  if (stat.ended) return absl::NotFoundError(absl::StrCat("process ", pid, " has ended"));
  return stat.id;
}

bool Host::Ended(const ProcessId& process) const {
  const absl::StatusOr<ProcessId> now = Identify(process.pid);
  return now.ok() ? *now != process : absl::IsNotFound(now.status());
}

absl::StatusOr<Credentials> Host::PeerOf(int socket) const {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    return absl::UnavailableError("cannot tell who has connected");
  return Credentials{peer.pid, peer.uid};
}

bool Host::Kill(const ProcessId& process) const {
  return process.pid > 0 && Identify(process.pid).value_or(ProcessId{}) == process &&
         kill(process.pid, SIGKILL) == 0;
}

std::jthread Host::RunThreadOfStopped(const ProcessId& process, const char* name,
                                      std::chrono::milliseconds longest) const {
  const Stat stat = ReadStat(process.pid).value_or(Stat{});
  if (!stat.stopped || stat.id != process) return {};
  std::error_code error;
  for (fs::directory_iterator at(proc_ / absl::StrCat(process.pid) / "task", error), end;
       !error && at != end; at.increment(error)) {
    pid_t thread = 0;
    if (Trim(ReadFile(at->path() / "comm").value_or("")) == name &&
        absl::SimpleAtoi(at->path().filename().string(), &thread) && thread != process.pid) {
      return RunStoppedThread(process.pid, thread, longest);
    }
  }
  return {};
}

absl::StatusOr<bool> Host::IsOwnMpsServer(pid_t pid) const {
  ASSIGN_OR_RETURN(const std::string name, Read(pid, "comm"));
  if (!name.starts_with("nvidia-cuda-mps")) return false;
  ASSIGN_OR_RETURN(const std::vector<ProcessId> lineage, Lineage(pid));
  for (const ProcessId& ancestor : lineage) {
    ASSIGN_OR_RETURN(const std::string its_name, Read(ancestor.pid, "comm"));
    if (Trim(its_name) == layout::kMpsProgram) return true;
  }
  return false;
}

std::string Host::Describe(pid_t pid) const {
  const absl::StatusOr<std::string> name = Read(pid, "comm");
  return absl::StrCat("process ", pid, name.ok() ? " (" + Quote(Trim(*name)) + ")" : "");
}

absl::StatusOr<std::vector<uint32_t>> Host::StatusLine(pid_t pid, const char* name) const {
  ASSIGN_OR_RETURN(const std::string status, Read(pid, "status"));
  std::vector<uint32_t> numbers;
  for (absl::string_view line : absl::StrSplit(status, '\n')) {
    if (!absl::ConsumePrefix(&line, name)) continue;
    for (absl::string_view word : absl::StrSplit(line, '\t', absl::SkipEmpty())) {
      if (!absl::SimpleAtoi(word, &numbers.emplace_back()))
        return absl::DataLossError(absl::StrCat("the status of process ", pid, " is malformed"));
    }
  }
  return numbers;
}

absl::StatusOr<pid_t> Host::LocalPid(pid_t pid) const {
  ASSIGN_OR_RETURN(const std::vector<uint32_t> pids, StatusLine(pid, "NSpid:"));
  return pids.empty() ? pid : static_cast<pid_t>(pids.back());
}

absl::StatusOr<uid_t> Host::UserOf(pid_t pid) const {
  ASSIGN_OR_RETURN(const std::vector<uint32_t> uids, StatusLine(pid, "Uid:"));
  if (uids.size() < 2) return absl::DataLossError(absl::StrCat("process ", pid, " has no user"));
  return uids[1];  // The effective one, as in Credentials.
}

absl::StatusOr<std::vector<ProcessId>> Host::Lineage(pid_t pid) const {
  std::vector<ProcessId> lineage;
  while (pid > 0 && std::ranges::count(lineage, pid, &ProcessId::pid) == 0) {
    const absl::StatusOr<Stat> stat = ReadStat(pid);
    if (absl::IsNotFound(stat.status())) break;
    RETURN_IF_ERROR(stat.status());
    lineage.push_back(stat->id);
    pid = stat->parent;
  }
  return lineage;
}

absl::StatusOr<std::string> Host::MountedSlice(pid_t pid) const {
  const std::string target = absl::StrCat(layout::kContainerDir, "/", layout::kSliceDir);
  ASSIGN_OR_RETURN(const std::string mounts, Read(pid, "mountinfo"));
  for (absl::string_view line : absl::StrSplit(mounts, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    // An image's /run may be a link to elsewhere.
    if (fields.size() < 5 || !absl::EndsWith(fields[4], target)) continue;
    const fs::path source = fields[3];
    if (source.parent_path().filename() == layout::kSlicesDir) return source.filename().string();
  }
  return "";
}

absl::StatusOr<bool> Host::InPod(pid_t pid) const {
  // Seen from another cgroup namespace the path may lack "kubepods", but it has "pod" and the UID.
  ASSIGN_OR_RETURN(const std::string groups, Read(pid, "cgroup"));
  for (size_t at = 0; (at = groups.find("pod", at + 1)) != std::string::npos;) {
    const std::string uid = groups.substr(at + 3, 8);
    if ((groups[at - 1] == '/' || groups[at - 1] == '-') && uid.size() == 8 &&
        std::ranges::all_of(uid, absl::ascii_isxdigit)) {
      return true;
    }
  }
  return false;
}

absl::StatusOr<std::string> Host::BootId() const {
  ASSIGN_OR_RETURN(const std::string id, ReadFile(proc_ / "sys/kernel/random/boot_id"));
  return Trim(id);
}

}  // namespace gpuslice
