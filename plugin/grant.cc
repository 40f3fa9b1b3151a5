#include "plugin/grant.h"

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/daemon.h"
#include "protos/device_plugin.pb.h"

namespace gpuslice::plugin {
namespace {

constexpr std::string_view kIdPrefix = "pod-";
constexpr int kIdDigits = 16;

// Returns the grant id in a saved answer to Allocate; empty if the answer wasn't ours.
std::string GrantIdOf(const std::string& base64, const std::string& domain) {
  std::string bytes;
  v1beta1::ContainerAllocateResponse response;
  if (!absl::Base64Unescape(base64, &bytes) || !response.ParseFromString(bytes)) return "";
  const std::string prefix = CdiDeviceName(domain, "");
  for (const v1beta1::CdiDevice& device : response.cdi_devices()) {
    if (!device.name().starts_with(prefix)) continue;
    if (std::string id = device.name().substr(prefix.size()); IsGrantId(id)) return id;
  }
  return "";
}

}  // namespace

std::string NewGrantId() { return std::string(kIdPrefix) + RandomId(kIdDigits); }

bool IsGrantId(std::string_view id) {
  return id.size() == kIdPrefix.size() + kIdDigits && id.starts_with(kIdPrefix) &&
         id.find_first_not_of("0123456789abcdef", kIdPrefix.size()) == std::string_view::npos;
}

std::string ResourceName(const std::string& domain) { return domain + "/memory-gib"; }

std::string CdiKind(const std::string& domain) { return domain + "/slice"; }

std::string CdiDeviceName(const std::string& domain, const std::string& grant_id) {
  return absl::StrCat(CdiKind(domain), "=", grant_id);
}

absl::StatusOr<std::vector<Grant>> ParseCheckpoint(std::string_view text,
                                                   const std::string& domain) try {
  const auto checkpoint = nlohmann::json::parse(text);
  std::vector<Grant> grants;
  for (const auto& entry : checkpoint.at("Data").at("PodDeviceEntries")) {
    if (entry.at("ResourceName") != ResourceName(domain)) continue;
    Grant grant{GrantIdOf(entry.at("AllocResp"), domain), entry.at("PodUID"),
                entry.at("ContainerName")};
    for (const auto& on_numa_node : entry.at("DeviceIDs")) {
      for (const auto& token : on_numa_node) grant.tokens.insert(token.get<std::string>());
    }
    if (!grant.id.empty()) grants.push_back(std::move(grant));
  }
  return grants;
} catch (const nlohmann::json::exception& error) {
  return absl::DataLossError(
      absl::StrCat("the kubelet's checkpoint is damaged or in an unknown format: ", error.what()));
}

}  // namespace gpuslice::plugin
