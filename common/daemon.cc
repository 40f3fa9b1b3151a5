#include "common/daemon.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>
#include <random>

#include "absl/synchronization/mutex.h"
#include "common/text.h"

namespace gpuslice {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

const char* Version() { return GPUSLICE_VERSION; }

void InitDaemon() {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("gpuslice"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
  // Debian's abseil has this on, and then walks the stack at each lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signal(SIGPIPE, SIG_IGN);
}

void WaitForStopSignal() {
  const sigset_t signals = StopSignals();
  int received = 0;
  sigwait(&signals, &received);
}

bool StopSignalWithin(absl::Duration time) {
  const sigset_t signals = StopSignals();
  const timespec limit = absl::ToTimespec(time);
  return sigtimedwait(&signals, nullptr, &limit) > 0;
}

int ExitStatus(const std::string& program, const absl::Status& status) {
  if (status.ok()) return 0;
  fprintf(stderr, "%s: %s\n", program.c_str(), Message(status).c_str());
  return 1;
}

std::string RandomId(int digits) {
  std::random_device random("/dev/urandom");
  std::string id;
  while (digits-- > 0) id += "0123456789abcdef"[random() % 16];
  return id;
}

}  // namespace gpuslice
