#include "plugin/kube/names.h"

#include "common/daemon.h"

namespace gpuslice::plugin {
namespace {

constexpr std::string_view kIdPrefix = "pod-";
constexpr int kIdDigits = 16;

}  // namespace

std::string NewPodSliceId() { return std::string(kIdPrefix) + RandomId(kIdDigits); }

std::string SliceIdOfClaim(const std::string& claim_uid) {
  std::string digits = claim_uid;  // A random UUID.
  std::erase(digits, '-');
  return std::string(kIdPrefix) + digits.substr(0, kIdDigits);
}

bool IsPodSliceId(std::string_view id) {
  return id.size() == kIdPrefix.size() + kIdDigits && id.starts_with(kIdPrefix) &&
         id.find_first_not_of("0123456789abcdef", kIdPrefix.size()) == std::string_view::npos;
}

}  // namespace gpuslice::plugin
