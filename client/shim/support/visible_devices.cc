#include "client/shim/support/visible_devices.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>

namespace gpuslice::shim {
namespace {

constexpr char kVisibleVariable[] = "CUDA_VISIBLE_DEVICES";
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

VisibleDevices::VisibleDevices(const std::vector<std::string>& uuids) {
  static auto& entries = *new std::list<std::string>;
  static auto& environments = *new std::list<std::vector<char*>>;
  char* setting = std::getenv(kVisibleVariable);
  ours_ = entries.emplace_back(kVisibleVariable + ("=" + ChooseDevices(setting, uuids))).data();
  if (setting != nullptr) {
    programs_ = setting - sizeof(kVisibleVariable);
    putenv(ours_);
    return;
  }
  // To add a variable, putenv would move the whole list.
  std::vector<char*>& longer = environments.emplace_back();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    longer.push_back(*entry);
  longer.insert(longer.end(), {ours_, nullptr});
  __atomic_store_n(&environ, longer.data(), __ATOMIC_RELEASE);
}

VisibleDevices::~VisibleDevices() {
  if (std::getenv(kVisibleVariable) != ours_ + sizeof(kVisibleVariable)) return;
  programs_ != nullptr ? putenv(programs_) : unsetenv(kVisibleVariable);
}

}  // namespace gpuslice::shim
