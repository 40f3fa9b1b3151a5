#include "plugin/slices/slice_user.h"

#include <tuple>

namespace gpuslice::plugin {

std::optional<std::string> ContainerWith(const v1::SliceSpec& spec, const std::string& pod_uid,
                                         const Pod& pod) {
  const v1::Tenant& tenant = spec.tenant();
  if (spec.group() == pod_uid) return tenant.container();
  const auto use = pod.claims.find(tenant.claim());
  if (use == pod.claims.end() || pod.name_space != tenant.namespace_()) return std::nullopt;
  return use->second.container;
}

std::optional<SliceUser> FindUser(const v1::SliceSpec& spec, const Pods& pods) {
  // Creation times are in whole seconds.
  auto rank = [&](const Pod& pod) {
    return std::tuple(pod.finished, pod.ending, pod.created, pod.uid != spec.group());
  };
  std::optional<SliceUser> user;
  for (const auto& [uid, pod] : pods) {
    std::optional<std::string> container = ContainerWith(spec, uid, pod);
    if (container && (!user || rank(pod) < rank(*user->pod))) user = {&pod, *std::move(container)};
  }
  return user;
}

const Pod* FindHolder(const v1::SliceSpec& spec, const Pods& pods) {
  const std::optional<SliceUser> user = FindUser(spec, pods);
  return user && !user->pod->finished ? user->pod : nullptr;
}

}  // namespace gpuslice::plugin
