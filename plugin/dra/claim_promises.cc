#include "plugin/dra/claim_promises.h"

#include <set>

#include "common/status_macros.h"

namespace gpuslice::plugin {

absl::Status ClaimPromises::Update(const v1::Status& status, const std::stop_token& stop) {
  const Pods pods = node_.pods->All().value_or(Pods());
  std::erase_if(claims_, [&](const auto& entry) { return !pods.contains(entry.first.first); });
  std::map<std::string, v1::SliceSpec> by_id;
  std::set<std::pair<std::string, std::string>> made;
  for (const v1::Slice& slice : status.slices()) {
    const v1::SliceSpec& spec = slice.spec();
    if (slice.ending() || spec.tenant().claim().empty()) continue;
    v1::SliceSpec& promise = by_id[spec.id()];
    promise.set_id(spec.id());
    promise.set_bytes(spec.bytes());
    made.emplace(spec.tenant().namespace_(), spec.tenant().claim());
  }
  for (const auto& [uid, pod] : pods) {
    for (const auto& [name, use] : pod.claims) {
      if (pod.ending || made.contains({pod.name_space, name})) continue;
      const std::pair key(uid, name);
      if (!claims_.contains(key)) {
        ASSIGN_OR_RETURN(Claim claim,
                         ReadClaim(node_.api, {pod.name_space, name}, node_.domain, stop));
        claims_[key] = std::move(claim);
      }
      v1::SliceSpec spec = SpecOf(claims_[key]);
      spec.set_group(uid);
      spec.mutable_tenant()->set_namespace_(pod.name_space);
      spec.mutable_tenant()->set_container(use.container);
      spec.mutable_tenant()->set_claim(name);
      // Of the pods that share it, one that has started speaks for it.
      if (spec.bytes() > 0 && (!by_id.contains(spec.id()) || !pod.started.empty()))
        by_id[spec.id()] = spec;
    }
  }
  Promises promises;
  for (auto& [id, spec] : by_id) promises.push_back(std::move(spec));
  absl::Status written = file_.Write(promises);
  std::erase_if(promises, [](const v1::SliceSpec& spec) { return spec.group().empty(); });
  const Lock lock(mutex_);
  unmade_ = std::move(promises);
  return written;
}

Promises ClaimPromises::Unmade() const {
  const Lock lock(mutex_);
  return unmade_;
}

}  // namespace gpuslice::plugin
