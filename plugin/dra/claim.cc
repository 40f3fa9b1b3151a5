#include "plugin/dra/claim.h"

#include "common/text.h"
#include "plugin/dra/devices.h"
#include "plugin/kube/api_objects.h"
#include "plugin/kube/names.h"
#include "plugin/kube/quantity.h"

namespace gpuslice::plugin {
namespace {

absl::StatusOr<Claim> ToClaim(const Json& json, const std::string& driver) {
  Claim claim{json.at("metadata").at("uid")};
  for (const Json& user : json.value(Json::json_pointer("/status/reservedFor"), Json()))
    claim.pod_uids.push_back(user.at("uid"));
  for (const Json& result :
       json.value(Json::json_pointer("/status/allocation/devices/results"), Json())) {
    if (result.at("driver") != driver) continue;
    claim.requests.insert(result.at("request").get<std::string>());
    ASSIGN_OR_RETURN(const Bytes size, ParseQuantity(result.value(
                                           Json::json_pointer("/consumedCapacity/memory"), "0")));
    claim.memory[result.at("device")] += size;
  }
  return claim;
}

}  // namespace

absl::StatusOr<Claim> ReadClaim(ApiServer& api, const ClaimName& name, const std::string& driver,
                                const std::stop_token& stop) {
  // Unlike a GET, a list tells a claim that has gone from any other failure.
  const std::string path =
      absl::StrCat(kResourceApi, "/namespaces/", UrlPart(name.name_space),
                   "/resourceclaims?fieldSelector=metadata.name%3D", UrlPart(name.name));
  absl::StatusOr<Claim> claim = ReadObject<Claim>(api, path, stop, [&](const Json& list) {
    return list.at("items").empty() ? Claim() : ToClaim(list.at("items").at(0), driver);
  });
  RETURN_IF_ERROR(Annotate(claim.status(), "cannot read the ResourceClaim " + Quote(name.name)));
  return claim;
}

v1::SliceSpec SpecOf(const Claim& claim) {
  v1::SliceSpec spec;
  spec.set_id(SliceIdOfClaim(claim.uid));
  for (const auto& [device, size] : claim.memory) {
    spec.add_gpu_uuids(GpuUuidOf(device));
    spec.set_bytes(spec.bytes() + size);
  }
  spec.set_gpu_count(spec.gpu_uuids_size());
  return spec;
}

}  // namespace gpuslice::plugin
