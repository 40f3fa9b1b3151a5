#include "agent/node/node.h"

#include <thread>

#include "absl/strings/str_cat.h"
#include "agent/node/build_slice.h"
#include "agent/node/compute.h"
#include "agent/node/status.h"
#include "agent/state/spec.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice {

using namespace std::chrono_literals;

namespace {

// A shrink may have to wait for cached memory.
absl::Status ResizePatiently(const Host& host, Slice& slice, std::optional<Bytes> bytes,
                             std::optional<Bytes> max_bytes) {
  for (const Time deadline = host.Now() + 2000ms;; std::this_thread::sleep_for(2ms)) {
    absl::Status status = slice.Resize(bytes, max_bytes, host.Now() >= deadline);
    if (!absl::IsUnavailable(status) || host.Now() > deadline + 1000ms) return status;
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> Node::Open(NodeOptions options, const Hardware& hardware,
                                                 const Host& host, Events& events) {
  // Not listable, so that a user learns no other user's slices.
  RETURN_IF_ERROR(MakeDirectory(options.state_dir / layout::kSlicesDir, 0711));
  std::map<uint64_t, KeptSlice> kept;
  ASSIGN_OR_RETURN(std::unique_ptr<StateStore> store,
                   StateStore::Open(options.state_dir, host, options.keeper_patience, kept));
  std::unique_ptr<Node> node(
      new Node(std::move(options), hardware, host, events, std::move(store)));
  RETURN_IF_ERROR(node->Restore(std::move(kept)));
  return node;
}

Node::Node(NodeOptions options, const Hardware& hardware, const Host& host, Events& events,
           std::unique_ptr<StateStore> store)
    : parts_(std::move(options), hardware, host, events, std::move(store)),
      lifecycle_(parts_),
      watchdog_(host, events, parts_.options.kill_without_slice) {}

absl::Status Node::Restore(std::map<uint64_t, KeptSlice> kept) {
  RETURN_IF_ERROR(parts_.gpus.Restore(parts_.options.cards));
  RestoreSlices(parts_, std::move(kept));
  parts_.store->keeper().Maintain();  // Frees what belongs to no slice.
  parts_.store->keeper().AwaitClosed();

  std::error_code ignored;
  for (const auto& left : fs::directory_iterator(parts_.DirectoryOf(""), ignored)) {
    if (parts_.slices.Find(left.path().filename()) == nullptr) fs::remove_all(left.path(), ignored);
  }
  Watch();  // Charges what running programs hold, and then carves the rest of each slice.
  for (const auto& entry : parts_.slices.All()) RETURN_IF_ERROR(StartServing(parts_, *entry));
  Maintain();
  return absl::OkStatus();
}

Node::~Node() {
  // No process may be given anything that the keeper doesn't hear of.
  for (const auto& entry : parts_.slices.All()) entry->server.reset();
  parts_.store->keeper().Detach();
  for (const auto& card : parts_.gpus.cards()) card->StopHolding();
}

absl::StatusOr<v1::Slice> Node::CreateSlice(const v1::SliceSpec& request) {
  const Timings::Scope timed(parts_.timings, Timings::kCreate);
  v1::Ledger::Slice record;
  ASSIGN_OR_RETURN(*record.mutable_spec(), CompleteSpec(request));
  record.set_bytes(record.spec().bytes());
  if (const pid_t pid = record.spec().owner_pid(); pid != 0) {
    const absl::StatusOr<ProcessId> owner = parts_.host.Identify(pid);
    if (absl::IsNotFound(owner.status())) {
      return absl::InvalidArgumentError(absl::StrCat("the agent can't see process ", pid,
                                                     "; run both in the same pid namespace"));
    }
    RETURN_IF_ERROR(AsNodesFault(owner.status()));
    record.set_owner_start_time(owner->start_time);
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<SliceEntry> entry, lifecycle_.Create(record));
  return DescribeSlice(*entry);
}

absl::StatusOr<v1::Slice> Node::ResizeSlice(const v1::ResizeSliceRequest& request) {
  const Timings::Scope timed(parts_.timings, Timings::kResize);
  const std::shared_ptr<SliceEntry> entry = parts_.slices.Find(request.slice());
  if (entry == nullptr) {
    return absl::NotFoundError(absl::StrCat("there is no slice named ", Quote(request.slice()),
                                            "; 'gpuslice status' lists them"));
  }
  std::optional<Bytes> bytes;
  std::optional<Bytes> max_bytes;
  if (request.has_bytes())
    RETURN_IF_ERROR(CheckSize(bytes.emplace(request.bytes()), entry->record.gpu_uuids_size()));
  if (request.has_max_bytes())
    RETURN_IF_ERROR(CheckCeiling(max_bytes.emplace(request.max_bytes())));
  RETURN_IF_ERROR(CheckCompute(request.compute()));

  if (bytes || max_bytes || !request.has_compute())
    RETURN_IF_ERROR(ResizePatiently(parts_.host, *entry->slice, bytes, max_bytes));
  if (request.has_compute()) RETURN_IF_ERROR(ChangeCompute(parts_, *entry, request.compute()));
  return DescribeSlice(*entry);
}

absl::StatusOr<bool> Node::ReleaseSlice(const std::string& id) {
  const Timings::Scope timed(parts_.timings, Timings::kRelease);
  return lifecycle_.Release(id);
}

v1::Status Node::Status() const { return DescribeNode(parts_, watchdog_, lifecycle_.draining()); }

bool Node::FinishDrain() {
  return lifecycle_.FinishDrain([this] { return Status(); });
}

void Node::Watch() {
  std::vector<Card*> due;
  for (const auto& card : parts_.gpus.cards()) {
    if (watchdog_.Due(*card)) due.push_back(card.get());
  }
  const SliceEntries entries = due.empty() ? SliceEntries() : parts_.slices.All();
  for (Card* card : due) {
    card->carver().MeasureSpare();
    std::vector<Watchdog::Tenant> tenants;
    for (const auto& entry : entries) {
      if (entry->IsOn(*card)) tenants.push_back({entry->slice.get(), entry->owner()});
    }
    watchdog_.Check(*card, tenants);
  }
}

void Node::Maintain() {
  lifecycle_.EndDueSlices();
  parts_.store->keeper().Maintain();
  parts_.store->ledger().Retry();
  for (const auto& card : parts_.gpus.cards()) card->RefillPool();
  lifecycle_.UpdateClaims();
}

void Node::CheckHealth() {
  for (const size_t gpu : parts_.gpus.CheckHealth()) {
    const Card& card = *parts_.gpus.cards()[gpu];
    const std::string fault = parts_.gpus.HealthOf(gpu).fault;
    Event event = fault.empty()
                      ? Event{"", "GpuRecovered", card.uuid() + " works again"}
                      : Event{"", "GpuUnhealthy",
                              absl::StrCat(card.uuid(), " gets no new slices: ", fault), true};
    parts_.events.Publish(event);
    for (const auto& entry : parts_.slices.All()) {
      event.slice_id = entry->slice->id();
      if (entry->IsOn(card)) parts_.events.Publish(event);
    }
  }
  for (size_t gpu = 0; gpu < parts_.gpus.cards().size(); ++gpu) {
    const unsigned percent = parts_.gpus.HealthOf(gpu).utilization_percent.value_or(0);
    parts_.compute->ChargeUtilization(gpu, percent / 100.0);
  }
}

}  // namespace gpuslice
