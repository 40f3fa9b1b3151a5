#pragma once

#include <string>
#include <utility>
#include <vector>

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

}  // namespace gpuslice::cli
