#pragma once

#include <sys/types.h>

#include <chrono>
#include <thread>

namespace gpuslice {

// Lets one `thread` of a stopped `process` run, while the others stay stopped and the process's
// parent notices nothing. The thread stops again when the result is destroyed, after `longest`, or
// if the agent dies. Does nothing if the agent may not trace the process.
std::jthread RunStoppedThread(pid_t process, pid_t thread, std::chrono::milliseconds longest);

}  // namespace gpuslice
