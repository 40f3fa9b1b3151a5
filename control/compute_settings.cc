#include "control/compute_settings.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace gpuslice {

// The sign is required, because a bare 1 could mean all of the time.
absl::StatusOr<uint32_t> ParseComputeLimit(const std::string& text) {
  const std::string trimmed = Trim(text);
  uint32_t percent = 0;
  if (trimmed.ends_with('%') && absl::SimpleAtoi(trimmed.substr(0, trimmed.size() - 1), &percent) &&
      percent >= 1 && percent <= 100) {
    return percent % 100;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a whole percentage from 1% to 100%, such as 30%"));
}

absl::StatusOr<v1::ComputePriority> ParseComputePriority(const std::string& text) {
  v1::ComputePriority priority{};
  if (v1::ComputePriority_Parse("COMPUTE_PRIORITY_" + absl::AsciiStrToUpper(Trim(text)), &priority))
    return priority;
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not high, normal or low"));
}

}  // namespace gpuslice
