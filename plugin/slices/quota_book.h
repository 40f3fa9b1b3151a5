#pragma once

#include <map>
#include <optional>
#include <random>
#include <set>
#include <stop_token>
#include <string>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "plugin/kube/quota.h"

namespace gpuslice::plugin {

// How far a slice is, or would like to be, past its request. In GiB.
struct Growth {
  Pod pod;
  int64_t held = 0;  // What it has, or may take on demand.
  int64_t target = 0;
  int64_t ceiling = 0;
  const char* purpose = "growth";  // For messages.
};
using Growths = std::map<std::string, Growth>;  // By slice id.

struct Allowance {
  int64_t gib = 0;
  // Why that is less than was asked for: RESOURCE_EXHAUSTED if a quota has no more, and otherwise
  // why that isn't known.
  absl::Status refusal;

  bool operator==(const Allowance&) const = default;
};

// Charges the node's growth to the namespaces' ResourceQuotas before it is allowed. What a slice
// holds stays charged, whether or not it fits. Thread-safe; only Sync waits for the API server.
class QuotaBook {
 public:
  QuotaBook(ApiServer& api, std::string domain, std::string node_name)
      : api_(api), domain_(std::move(domain)), node_name_(std::move(node_name)) {}

  // Takes all the growth on the node. Charges for any other are given back.
  void Ask(Growths growths);
  // Returns the answer to what the slice last asked for, once there is one.
  std::optional<Allowance> AllowanceOf(const std::string& id) const;
  bool HasUnanswered() const;
  // Returns whether an answer has changed since the last call.
  bool TakeNews();

  // Call it again and again, from one thread.
  absl::Status Sync(absl::Time now, const std::stop_token& stop);

 private:
  using Allowances = std::map<std::string, Allowance>;

  absl::Status Settle(const std::string& name_space, const std::stop_token& stop);
  absl::StatusOr<Allowances> ChargeQuotas(const std::string& name_space, const Growths& growths,
                                          const std::stop_token& stop) const;
  absl::Status Sweep(const std::stop_token& stop);

  ApiServer& api_;
  const std::string domain_;
  const std::string node_name_;
  std::map<std::string, absl::Time> due_;  // By namespace.
  absl::Time next_sweep_ = absl::InfinitePast();
  std::minstd_rand random_{std::random_device()()};

  mutable Mutex mutex_;
  bool asked_ GPUSLICE_GUARDED_BY(mutex_) = false;
  bool news_ GPUSLICE_GUARDED_BY(mutex_) = false;
  Growths growths_ GPUSLICE_GUARDED_BY(mutex_);
  Allowances allowances_ GPUSLICE_GUARDED_BY(mutex_);
  std::set<std::string> changed_ GPUSLICE_GUARDED_BY(mutex_);  // Namespaces.
};

}  // namespace gpuslice::plugin
