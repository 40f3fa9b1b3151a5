#include "client/shim/support/visible_devices.h"

#include <strings.h>

#include <algorithm>
#include <cstring>

namespace gpuslice::shim {
namespace {

constexpr std::string_view kUuidPrefix = "GPU-";

// The driver reads the start of an entry, and ignores the rest.
const std::string* ByIndex(const char* entry, const std::vector<std::string>& uuids) {
  char* end = nullptr;
  const long index = std::strtol(entry, &end, 10);
  return end != entry && index >= 0 && index < std::ssize(uuids) ? &uuids[index] : nullptr;
}

const std::string* ByUuid(const char* entry, const std::vector<std::string>& uuids) {
  if (!std::string_view(entry).starts_with(kUuidPrefix)) return nullptr;
  const size_t digits = std::strspn(entry + kUuidPrefix.size(), "0123456789abcdefABCDEF-");
  auto matches = [&](const std::string& uuid) {
    return strncasecmp(entry, uuid.c_str(), kUuidPrefix.size() + digits) == 0;
  };
  if (digits == 0 || std::ranges::count_if(uuids, matches) != 1) return nullptr;
  return &*std::ranges::find_if(uuids, matches);
}

}  // namespace

std::string ChooseDevices(const char* setting, const std::vector<std::string>& uuids) {
  std::string chosen;
  auto add = [&](const std::string& uuid) { chosen += (chosen.empty() ? "" : ",") + uuid; };
  if (setting == nullptr) {
    std::ranges::for_each(uuids, add);
    return chosen;
  }
  // The list ends at the first entry that is wrong, or of another kind than the first.
  const auto find = std::string_view(setting).starts_with(kUuidPrefix) ? ByUuid : ByIndex;
  for (const char* entry = setting; const std::string* uuid = find(entry, uuids); ++entry) {
    add(*uuid);
    entry = std::strchr(entry, ',');
    if (entry == nullptr) break;
  }
  return chosen;
}

}  // namespace gpuslice::shim
