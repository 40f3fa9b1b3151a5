#include "plugin/dra/templates.h"

#include <algorithm>
#include <vector>

#include "common/text.h"
#include "plugin/dra/devices.h"
#include "plugin/kube/api_objects.h"

namespace gpuslice::plugin {
namespace {

// It belongs to the DeviceClass, so it goes when the chart is uninstalled.
Json TemplateOf(const std::string& domain, const std::string& class_uid) {
  const Json owner = {{"apiVersion", "resource.k8s.io/v1"},
                      {"kind", "DeviceClass"},
                      {"name", domain},
                      {"uid", class_uid}};
  Json json = {{"apiVersion", "resource.k8s.io/v1"},
               {"kind", "ResourceClaimTemplate"},
               {"metadata", {{"name", domain}, {"ownerReferences", Json::array({owner})}}}};
  json["spec"]["metadata"]["labels"][domain + "/one-line"] = "true";
  json["spec"]["spec"]["devices"]["requests"].push_back(
      {{"name", "gpu-0"}, {"exactly", {{"deviceClassName", domain}}}});
  return json;
}

}  // namespace

std::set<std::string> TemplateKeeper::Names::Get() {
  const Lock lock(mutex);
  return names;
}

Watch::Handlers TemplateKeeper::Names::Mirror(const char* field,
                                              const std::function<void()>& on_change) {
  auto listed = [&, field](const Json& items) {
    const Lock lock(mutex);
    names.clear();
    for (const Json& item : items) names.insert(item.at("metadata").at(field).get<std::string>());
    on_change();
  };
  auto changed = [&, field](const Json& object, bool deleted) {
    const std::string name = object.at("metadata").at(field);
    const Lock lock(mutex);
    names.erase(name);
    if (!deleted) names.insert(name);
    on_change();
  };
  return {listed, changed};
}

TemplateKeeper::TemplateKeeper(ApiServer& api, std::string domain)
    : api_(api),
      domain_(std::move(domain)),
      namespace_watch_(api, "/api/v1/namespaces?fieldSelector=status.phase%3DActive&",
                       "the namespaces"),
      template_watch_(
          api,
          absl::StrCat(kResourceApi, "/resourceclaimtemplates?fieldSelector=metadata.name%3D",
                       domain_, "&"),
          "the ResourceClaimTemplates") {}

absl::Status TemplateKeeper::FollowNamespaces(const std::stop_token& stop,
                                              const std::function<void()>& on_change) {
  return namespace_watch_.Follow(stop, namespaces_.Mirror("name", on_change));
}

absl::Status TemplateKeeper::FollowTemplates(const std::stop_token& stop,
                                             const std::function<void()>& on_change) {
  return template_watch_.Follow(stop, served_.Mirror("namespace", on_change));
}

absl::Status TemplateKeeper::Sync(const std::stop_token& stop) {
  std::vector<std::string> lacking;
  std::ranges::set_difference(namespaces_.Get(), served_.Get(), std::back_inserter(lacking));
  if (lacking.empty()) return absl::OkStatus();
  auto read_uid = [](const Json& object) -> std::string { return object.at("metadata").at("uid"); };
  ASSIGN_OR_RETURN(
      const std::string class_uid,
      ReadObject<std::string>(api_, absl::StrCat(kResourceApi, "/deviceclasses/", domain_), stop,
                              read_uid));
  const std::string json = JsonText(TemplateOf(domain_, class_uid));
  absl::Status result;
  for (const std::string& name_space : lacking) {
    const std::string path = absl::StrCat(kResourceApi, "/namespaces/", UrlPart(name_space),
                                          "/resourceclaimtemplates/", domain_);
    result.Update(Annotate(api_.Apply(path, json, /*dry_run=*/false, stop).status(),
                           "cannot make the ResourceClaimTemplate in " + Quote(name_space)));
  }
  return result;
}

}  // namespace gpuslice::plugin
