#include "cli/doctor/machine.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/probe.h"

namespace gpuslice::cli {

std::optional<std::string> Process::Flag(const std::string& flag) const {
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i] == flag && i + 1 < words.size()) return words[i + 1];
    if (words[i].starts_with(flag + "=")) return words[i].substr(flag.size() + 1);
  }
  return std::nullopt;
}

fs::path Machine::Mounted(const fs::path& path) const {
  return in_pod_ && Exists(path) ? path : File(path);
}

bool Machine::SeesNodeFiles() const { return !in_pod_ || (root_ != "/" && Exists(File("/etc"))); }

std::vector<Process> Machine::Processes(const std::string& program) const {
  std::vector<Process> found;
  for (const fs::path& dir : List(Mounted("/proc"))) {
    if (!absl::ascii_isdigit(dir.filename().native().front())) continue;
    std::vector<std::string> words =
        absl::StrSplit(ReadFile(dir / "cmdline").value_or(""), '\0', absl::SkipEmpty());
    if (words.empty()) continue;
    // k3s rewrites its processes' titles, and pads them.
    const std::string name = fs::path(words[0]).filename();
    if (name.substr(0, name.find(' ')) == program) found.push_back({dir, std::move(words)});
  }
  return found;
}

bool InNodesPod() {
  // Mount ids are unique on a machine. In other pods, process 1 has this container's mounts.
  auto first_mount = [](const char* file) {
    const std::string mounts = ReadFile(file).value_or("");
    return mounts.substr(0, mounts.find(' '));
  };
  return getenv("KUBERNETES_SERVICE_HOST") != nullptr &&
         first_mount("/proc/1/mountinfo") != first_mount("/proc/self/mountinfo");
}

}  // namespace gpuslice::cli
