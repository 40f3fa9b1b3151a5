// The input is what the API server answers: a list of pods, a watch, a Job, or a list of disruption
// budgets, ResourceQuotas or ResourceClaims. Or it is just one of its quantities.

#include <algorithm>

#include "plugin/dra/claim.h"
#include "plugin/kube/eviction.h"
#include "plugin/kube/pod_cache.h"
#include "plugin/kube/quantity.h"
#include "plugin/kube/quota.h"
#include "tests/fuzz/fuzzer.h"

namespace gpuslice {
namespace {

constexpr char kDomain[] = "gpuslice.io";

// The first request gets the first line, and the second all the others.
class Replay final : public plugin::ApiServer {
 public:
  explicit Replay(std::string_view text) : lines_(Parts(text, '\n')) {}

  absl::Status Get(const std::string&, const std::stop_token&, const LineHandler& take) override {
    if (next_ == 0) return take(lines_[next_++]);
    absl::Status status;
    while (status.ok() && next_ < lines_.size()) status = take(lines_[next_++]);
    return status;
  }

  absl::Status Post(const std::string& path, const std::string&, const std::stop_token&) override {
    Require(std::ranges::count(path, '/') == 7 && path.find_first_of("?# ") == std::string::npos,
            "a pod's name is one part of a path");
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Apply(const std::string&, const std::string& json, bool,
                                    const std::stop_token&) override {
    return json;
  }

  absl::Status Patch(const std::string& path, const std::string&, const std::stop_token&) override {
    Require(std::ranges::count(path, '/') == 6 && path.find_first_of("?# ") == std::string::npos,
            "a quota's name is one part of a path");
    return absl::OkStatus();
  }

 private:
  const std::vector<std::string> lines_;
  size_t next_ = 0;
};

}  // namespace

void Fuzz(std::string_view input) {
  Replay pods(input);
  plugin::PodCache cache(pods, "node", "gpuslice.io/memory-gib");
  cache
      .Follow({},
              [&](const plugin::Pod& pod) {
                Require(std::ranges::includes(pod.containers, pod.plain_init),
                        "an init container is a container");
                Require(pod.ending || cache.Find(pod.uid, absl::ZeroDuration()) == pod,
                        "a pod that is passed on can be found");
                plugin::Evict(pods, pod, kDomain, /*dry_run=*/false, {}).IgnoreError();
              })
      .IgnoreError();

  const plugin::Pod pod{.controller = {"batch/Job"}, .labels = {{"app", "web"}}};
  Replay job(input), budgets(input), quotas(input);
  plugin::CheckReplaceable(job, pod, {}).IgnoreError();
  plugin::CheckBudgets(budgets, pod, {pod}, {}).IgnoreError();
  for (const plugin::Quota& quota :
       plugin::ListQuotas(quotas, "", kDomain, {}).value_or(std::vector<plugin::Quota>())) {
    Require(quota.hard >= 0 && quota.used.value_or(0) >= 0, "a quota's counts aren't negative");
    for (const auto& [id, charge] : quota.charges)
      Require(charge.gib >= 0, "no charge adds to a quota");
    if (quota.Covers(pod)) plugin::WriteCharges(quotas, quota, {}, kDomain, {}).IgnoreError();
  }

  Replay claims(input);
  for (const auto& [device, size] :
       plugin::ReadClaim(claims, {"team", "gpu"}, kDomain, {}).value_or(plugin::Claim()).memory)
    Require(size >= 0, "a claim's memory isn't negative");

  const absl::StatusOr<int64_t> count = plugin::ParseQuantity(std::string(input));
  if (!count.ok()) return RequireOneLine(count.status());
  Require(*count >= 0 && plugin::ParseQuantity(std::to_string(*count)) == count,
          "a count reads back as itself");
}

}  // namespace gpuslice
