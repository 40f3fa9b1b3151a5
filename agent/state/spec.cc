#include "agent/state/spec.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "protocol/wire.h"

namespace gpuslice {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace

absl::Status CheckSize(Bytes bytes, int gpus) {
  if (bytes >= gpus * kPage && bytes <= kMaxBytes) return absl::OkStatus();
  return Invalid("a slice can't be ", FormatSize(bytes), "; it needs at least ", FormatSize(kPage),
                 " on each GPU, and about 1 GiB to run a program");
}

absl::Status CheckCeiling(Bytes max_bytes) {
  if (max_bytes >= 0 && max_bytes <= kMaxBytes) return absl::OkStatus();
  return Invalid("a slice's maximum can't be ", FormatSize(max_bytes));
}

absl::Status CheckCompute(const v1::Compute& compute) {
  if (compute.limit_percent() > 100)
    return Invalid("a compute limit can't be ", compute.limit_percent(), "%");
  if (v1::ComputePriority_IsValid(compute.priority())) return absl::OkStatus();
  return Invalid("this agent doesn't know that compute priority; upgrade it");
}

absl::StatusOr<v1::SliceSpec> CompleteSpec(v1::SliceSpec spec) {
  const std::string& id = spec.id();
  if (id.size() < 8 || id.size() > 64 ||
      id.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    return Invalid("the slice id ", Quote(id), " must be 8 to 64 of a-z, 0-9 and '-'");
  }
  if (spec.name().empty()) spec.set_name(id);
  const v1::Tenant& tenant = spec.tenant();
  for (const std::string* text :
       {&spec.name(), &spec.group(), &tenant.namespace_(), &tenant.pod(), &tenant.container(),
        &tenant.claim(), &spec.preferences().family()}) {
    if (text->size() > 512 || std::ranges::any_of(*text, absl::ascii_iscntrl)) {
      return Invalid("the name ", Quote(*text),
                     " must have at most 512 bytes and no control characters");
    }
  }
  if (spec.gpu_count() == 0) spec.set_gpu_count(1);
  if (spec.gpu_count() > wire::kMaxGpus) {
    return Invalid("a slice can span at most ", wire::kMaxGpus, " GPUs, not ", spec.gpu_count());
  }
  RETURN_IF_ERROR(CheckSize(spec.bytes(), static_cast<int>(spec.gpu_count())));
  for (const Bytes ceiling :
       {spec.max_bytes(), spec.preferences().target_bytes(), spec.preferences().ceiling_bytes()})
    RETURN_IF_ERROR(CheckCeiling(ceiling));
  RETURN_IF_ERROR(CheckCompute(spec.compute()));
  if (!v1::Allocator_IsValid(spec.allocator()) || !v1::HandleType_IsValid(spec.handle_type())) {
    return Invalid("this agent doesn't know that allocator or handle type; upgrade it");
  }
  if (spec.allocator() == v1::ALLOCATOR_AUTO) {
    spec.set_allocator(spec.gpu_count() == 1 ? v1::ALLOCATOR_ARENA : v1::ALLOCATOR_DRIVER);
  }
  return spec;
}

}  // namespace gpuslice
