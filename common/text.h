#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace gpuslice {

// Returns `text` without white space at either end.
std::string Trim(std::string_view text);

// Returns what a user typed in quotes, escaped and shortened, so a message stays on one line.
std::string Quote(std::string_view text);

// Returns "1 slice" or "2 slices", for the noun "slice".
std::string Counted(int64_t count, const std::string& noun);

// Returns the status's message. Debian's abseil has a string_view of its own.
inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

// Returns `status` with "`context`: " before its message.
absl::Status Annotate(const absl::Status& status, const std::string& context);

}  // namespace gpuslice
