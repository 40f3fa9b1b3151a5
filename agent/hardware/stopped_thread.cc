#include "agent/hardware/stopped_thread.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace gpuslice {
namespace {

// The kernel detaches when the calling thread ends. It then puts `thread` back in the stop, or
// delivers the signal at which it has halted.
void TraceAndContinue(const std::stop_token& stop, pid_t process, pid_t thread,
                      std::chrono::milliseconds longest) {
  siginfo_t why{};
  auto halted = [&] { return ptrace(PTRACE_GETSIGINFO, thread, nullptr, &why) == 0; };
  // The second test is for a number that has gone to another process's thread meanwhile.
  if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0 ||
      (syscall(SYS_tgkill, process, thread, 0) != 0 && errno == ESRCH) || !halted() ||
      why.si_code >> 8 != PTRACE_EVENT_STOP || ptrace(PTRACE_CONT, thread, nullptr, nullptr) != 0) {
    return;
  }
  const auto deadline = std::chrono::steady_clock::now() + longest;
  while (!stop.stop_requested() && !halted() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(500));
}

}  // namespace

std::jthread RunStoppedThread(pid_t process, pid_t thread, std::chrono::milliseconds longest) {
  return std::jthread(TraceAndContinue, process, thread, longest);
}

}  // namespace gpuslice
