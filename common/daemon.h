#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace gpuslice {

// The release, such as "0.1.0".
const char* Version();

// Sends logs to standard error, and blocks SIGINT and SIGTERM so that they can be waited for.
// Call it before the first thread starts.
void InitDaemon();

// Returns once SIGINT or SIGTERM has arrived.
void WaitForStopSignal();
bool StopSignalWithin(absl::Duration time);

// Prints "`program`: message" if `status` is an error, and returns the exit status for main.
int ExitStatus(const std::string& program, const absl::Status& status);

// Returns `digits` random hexadecimal digits.
std::string RandomId(int digits);

}  // namespace gpuslice
