#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/bytes.h"
#include "plugin/slices/context.h"
#include "plugin/slices/quota_book.h"
#include "plugin/slices/slice_user.h"

namespace gpuslice::plugin {

// The sizes that a slice's annotations last gave it. An annotation acts only when it differs from
// these, so that it doesn't undo growth on demand or `gpuslice resize`.
struct AppliedSizes {
  Bytes target = 0;
  Bytes ceiling = 0;

  bool operator==(const AppliedSizes&) const = default;
};

// Makes running slices follow their pods' annotations, and reports the annotations that
// can't be followed. Not thread-safe.
class Resizer {
 public:
  // With no `quotas`, growth may take a namespace past its ResourceQuota.
  Resizer(Context context, QuotaBook* quotas) : context_(std::move(context)), quotas_(quotas) {}

  // Refuses to let a slice have that size, for a reason of the caller's.
  using SizeCheck = std::function<absl::Status(const v1::Slice&, Bytes)>;

  // Keeps `status` and `applied` up to date with what it changes. `others` are charged to the
  // quotas along with the growth.
  void Apply(absl::Time now, const SizeCheck& check, v1::Status& status,
             std::map<std::string, AppliedSizes>& applied, Growths others = {});

 private:
  // A resize that may succeed later, when memory is free.
  struct Refusal {
    AppliedSizes wanted;
    absl::Time retry;
  };

  struct Change {
    v1::Slice* slice;
    SliceUser user;
    AppliedSizes current;
    AppliedSizes wanted;
  };

  void AskQuotas(const std::vector<Change>& changes, Growths growths) const;
  // Returns as much of the change as the namespace's quotas allow.
  AppliedSizes WithinQuotas(const Change& change) const;
  // An annotation that is wrong leaves its size as it is in `applied`.
  AppliedSizes ReadWanted(const SliceUser& user, const v1::Slice& slice,
                          AppliedSizes applied) const;
  absl::StatusOr<v1::Slice> Resize(const SizeCheck& check, const v1::Slice& slice,
                                   AppliedSizes from, AppliedSizes to) const;

  const Context context_;
  QuotaBook* const quotas_;
  std::map<std::string, Refusal> refusals_;  // By slice id.
};

}  // namespace gpuslice::plugin
