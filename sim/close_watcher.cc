#include "sim/close_watcher.h"

#include <sys/inotify.h>

#include <array>
#include <string>

#include "sim/text.h"

namespace gpuslice::sim {

std::optional<CloseWatcher> CloseWatcher::Start(int memory_dir) {
  UniqueFd inotify(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  const std::string path = "/proc/self/fd/" + std::to_string(memory_dir);
  if (inotify_add_watch(inotify.get(), path.c_str(), IN_CLOSE_WRITE) < 0) return std::nullopt;
  return CloseWatcher(std::move(inotify));
}

bool CloseWatcher::ReadEvents() {
  bool complete = true;
  alignas(inotify_event) char buffer[8192];
  for (ssize_t size; (size = read(inotify_.get(), buffer, sizeof buffer)) > 0;) {
    for (const char* at = buffer; at < buffer + size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(at);
      at += sizeof(inotify_event) + event->len;
      if (event->len == 0) {
        complete = false;
      } else if (const auto index = ParseNumber<uint32_t>(event->name)) {
        suspects_[*index] = {};
      }
    }
  }
  return complete;
}

std::optional<std::vector<uint32_t>> CloseWatcher::Suspects() {
  using std::chrono::milliseconds;
  static constexpr std::array kDelays = {milliseconds(0), milliseconds(10), milliseconds(1000)};

  if (!ReadEvents()) return std::nullopt;
  const Clock::time_point now = Clock::now();
  std::vector<uint32_t> due;
  for (auto it = suspects_.begin(); it != suspects_.end();) {
    auto& [index, suspect] = *it;
    if (suspect.due <= now) {
      due.push_back(index);
      if (suspect.probes == kDelays.size()) {
        it = suspects_.erase(it);
        continue;
      }
      suspect.due = now + kDelays[suspect.probes++];
    }
    ++it;
  }
  return due;
}

}  // namespace gpuslice::sim
