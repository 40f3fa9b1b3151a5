#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"

namespace gpuslice::cli {

// One line of the doctor's report.
struct Finding {
  enum class Verdict { kOk, kSkip, kWarn, kFail };

  Verdict verdict;
  std::string text;
  std::string remedy;
};

using Findings = std::vector<Finding>;

inline Finding Ok(std::string text) { return {Finding::Verdict::kOk, std::move(text)}; }

// The check doesn't apply here, or can't be made from here.
inline Finding Skip(std::string text, std::string remedy = "") {
  return {Finding::Verdict::kSkip, std::move(text), std::move(remedy)};
}

inline Finding Warn(std::string text, std::string remedy) {
  return {Finding::Verdict::kWarn, std::move(text), std::move(remedy)};
}

inline Finding Fail(std::string text, std::string remedy) {
  return {Finding::Verdict::kFail, std::move(text), std::move(remedy)};
}

// Errors are "what is wrong; what to do".
inline Finding FromMessage(Finding::Verdict verdict, const std::string& message) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(message, absl::MaxSplits("; ", 1));
  return {verdict, parts.first, parts.second};
}

}  // namespace gpuslice::cli
