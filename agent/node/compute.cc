#include "agent/node/compute.h"

#include <cmath>

#include "agent/compute/mps_link.h"
#include "common/status_macros.h"

namespace gpuslice {
namespace {

static_assert(static_cast<int>(turns::Priority::kHigh) == v1::COMPUTE_PRIORITY_HIGH &&
              static_cast<int>(turns::Priority::kLow) == v1::COMPUTE_PRIORITY_LOW);

void ApplyCompute(const v1::Compute& compute, ComputeScheduler::Seat& seat) {
  seat.SetRules(compute.limit_percent() == 0 ? 1 : compute.limit_percent() / 100.0,
                static_cast<turns::Priority>(compute.priority()));
}

}  // namespace

void AddCompute(NodeParts& node, const SliceEntry& entry, SliceContext& context) {
  std::vector<size_t> gpus;
  std::vector<std::string> uuids;
  for (const Card* card : entry.cards) {
    const auto& all = node.gpus.cards();
    gpus.push_back(std::ranges::find(all, card, &std::unique_ptr<Card>::get) - all.begin());
    uuids.push_back(card->uuid());
  }
  context.seat = node.compute->AddSlice(std::move(gpus));
  ApplyCompute(entry.spec().compute(), *context.seat);
  if (!entry.spec().concurrent()) return;
  const std::string server = MpsServerName(entry.spec().tenant().namespace_(), uuids);
  context.seat->SetTeam(std::hash<std::string>()(server) | 1);
  context.open_mps = [server, dir = node.options.state_dir] { return OpenMpsServer(dir, server); };
}

absl::Status ChangeCompute(NodeParts& node, const SliceEntry& entry, const v1::Compute& compute) {
  RETURN_IF_ERROR(node.store->ledger().Update([&](v1::Ledger& ledger) {
    for (v1::Ledger::Slice& saved : *ledger.mutable_slices()) {
      if (saved.spec().id() == entry.spec().id())
        *saved.mutable_spec()->mutable_compute() = compute;
    }
  }));
  ApplyCompute(compute, *entry.slice->context().seat);
  return absl::OkStatus();
}

void DescribeCompute(const ComputeScheduler::Seat& seat, v1::Slice& slice) {
  const turns::Settings settings = seat.settings();
  v1::Compute& compute = *slice.mutable_spec()->mutable_compute();
  compute.set_limit_percent(std::lround(settings.limit * 100) % 100);
  compute.set_priority(static_cast<v1::ComputePriority>(settings.priority));
  const ComputeScheduler::Seat::Times times = seat.times();
  slice.set_gpu_seconds(times.used);
  slice.set_wait_seconds(times.waited);
}

}  // namespace gpuslice
