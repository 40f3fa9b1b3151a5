#include "agent/node.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "agent/spec.h"
#include "common/daemon.h"
#include "common/layout.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice {
namespace {

using namespace std::chrono_literals;

ProcessId OwnerOf(const v1::Ledger::Slice& record) {
  return {record.spec().owner_pid(), record.owner_start_time()};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> Node::Open(NodeOptions options, const Hardware& hardware,
                                                 const Host& host, Events& events) {
  // Not listable: outside a container, knowing a slice's id is what gives access to it.
  RETURN_IF_ERROR(MakeDirectory(options.state_dir / layout::kSlicesDir, 0711));
  ASSIGN_OR_RETURN(auto ledger, Ledger::Open(options.state_dir / layout::kLedger, host.BootId()));
  std::unique_ptr<Node> node(
      new Node(std::move(options), hardware, host, events, std::move(ledger)));
  RETURN_IF_ERROR(node->Restore());
  return node;
}

Node::Node(NodeOptions options, const Hardware& hardware, const Host& host, Events& events,
           std::unique_ptr<Ledger> ledger)
    : options_(std::move(options)),
      hardware_(hardware),
      host_(host),
      events_(events),
      ledger_(std::move(ledger)),
      watchdog_(host, events, options_.kill_without_slice) {}

Node::~Node() {
  for (const auto& card : cards_) card->StopHolding();
}

absl::Status Node::Restore() {
  const v1::Ledger saved = ledger_->Read();
  google::protobuf::RepeatedPtrField<v1::Ledger::Gpu> gpus;
  for (const Device& device : hardware_.devices) {
    v1::Ledger::Gpu& gpu = *gpus.Add();
    gpu.set_uuid(device.info().uuid);
    Bytes usable = device.FreeMemory().value_or(0);
    for (const v1::Ledger::Gpu& before : saved.gpus()) {
      if (before.uuid() == gpu.uuid())
        usable = std::max(usable, std::min(before.usable_bytes(), device.info().total));
    }
    gpu.set_usable_bytes(usable);
    cards_.push_back(std::make_unique<Card>(device, usable, options_.cards));
  }
  // A full disk must not keep running programs from their agent.
  absl::Status written =
      ledger_->Update([&](v1::Ledger& ledger) { *ledger.mutable_gpus() = gpus; });
  if (!written.ok() && saved.slices().empty()) return written;
  if (!written.ok()) spdlog::error("{}", Message(written));

  for (const v1::Ledger::Slice& record : saved.slices()) {
    auto find = [&](const std::string& uuid) {
      return std::ranges::find(cards_, uuid, &Card::uuid);
    };
    // Checked first: a share that ends now would let the pool take the later slices' memory.
    if (std::any_of(record.gpu_uuids().begin(), record.gpu_uuids().end(),
                    [&](const std::string& uuid) { return find(uuid) == cards_.end(); })) {
      events_.Publish({record.spec().id(), "SliceEnded", "one of its GPUs is gone", true});
      ledger_->RemoveSlice(record.spec().id()).IgnoreError();
      continue;
    }
    const Bytes each = PerGpu(record.bytes(), record.gpu_uuids_size());
    const Bytes sold = PerGpu(record.spec().bytes(), record.gpu_uuids_size());
    std::vector<std::unique_ptr<Share>> shares;
    for (const std::string& uuid : record.gpu_uuids()) {
      Card& card = **find(uuid);
      card.Restore(each, sold);
      shares.push_back(std::make_unique<Share>(card, each, sold, Stock()));
    }
    Add(MakeEntry(record, std::move(shares)));
  }

  std::error_code ignored;
  for (const auto& left : fs::directory_iterator(DirectoryOf(""), ignored)) {
    if (Find(left.path().filename()) == nullptr) fs::remove_all(left.path(), ignored);
  }
  Watch();  // Charges what running programs hold, and then carves the rest of each slice.
  for (const auto& entry : Snapshot()) {
    ASSIGN_OR_RETURN(entry->server,
                     SliceServer::Start(*entry->slice, DirectoryOf(entry->slice->id())));
  }
  Tidy();
  return absl::OkStatus();
}

Node::Entries Node::Snapshot() const {
  absl::MutexLock lock(&mutex_);
  Entries entries;
  entries.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) entries.push_back(entry);
  return entries;
}

std::shared_ptr<Node::Entry> Node::Find(const std::string& id_or_name) const {
  absl::MutexLock lock(&mutex_);
  if (const auto at = entries_.find(id_or_name); at != entries_.end()) return at->second;
  for (const auto& [id, entry] : entries_) {
    if (!entry->ending && entry->record.spec().name() == id_or_name) return entry;
  }
  return nullptr;
}

fs::path Node::DirectoryOf(const std::string& id) const {
  return options_.state_dir / layout::kSlicesDir / id;
}

absl::StatusOr<v1::Slice> Node::ResizeSlice(const v1::ResizeSliceRequest& request) {
  const std::shared_ptr<Entry> entry = Find(request.slice());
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

  const Time deadline = host_.Now() + 2000ms;
  absl::Status status;
  while (absl::IsUnavailable(status =
                                 entry->slice->Resize(bytes, max_bytes, host_.Now() >= deadline))) {
    if (host_.Now() > deadline + 1000ms) break;
    std::this_thread::sleep_for(2ms);
  }
  RETURN_IF_ERROR(status);
  return Describe(*entry, entry->slice->Usage());
}

absl::StatusOr<bool> Node::ReleaseSlice(const std::string& id) {
  absl::MutexLock lock(&change_mutex_);
  const std::shared_ptr<Entry> entry = Find(id);
  if (entry == nullptr || entry->slice->id() != id) return true;
  return Release(entry);
}

absl::StatusOr<bool> Node::Release(const std::shared_ptr<Entry>& entry) {
  const std::string id = entry->slice->id();
  if (!entry->slice->CloseIfEmpty() || !entry->slice->Drain()) {
    if (!entry->ending) {
      RETURN_IF_ERROR(
          ledger_->UpdateSlice(id, [](v1::Ledger::Slice& saved) { saved.set_ending(true); }));
      entry->ending = true;
    }
    return false;
  }
  Remove(*entry);
  if (const absl::Status saved = ledger_->RemoveSlice(id); !saved.ok())
    spdlog::error("{}", Message(saved));
  events_.Publish(
      {id, "SliceEnded",
       absl::StrCat("the memory of ", Quote(entry->record.spec().name()), " is free again")});
  return true;
}

void Node::Remove(Entry& entry) {
  {
    absl::MutexLock lock(&mutex_);
    entries_.erase(entry.slice->id());
  }
  entry.server.reset();
  entry.slice->End();
  std::error_code ignored;
  fs::remove_all(DirectoryOf(entry.slice->id()), ignored);
}

bool Node::CloseIfEmpty() {
  absl::MutexLock lock(&change_mutex_);
  closed_ = Snapshot().empty();
  return closed_;
}

void Node::Watch() {
  const Entries entries = Snapshot();
  std::vector<Watchdog::Tenant> tenants;
  tenants.reserve(entries.size());
  for (const auto& entry : entries) tenants.push_back({entry->slice.get(), OwnerOf(entry->record)});
  for (const auto& card : cards_) watchdog_.Check(*card, tenants);
}

void Node::Tidy() {
  for (const auto& entry : Snapshot()) {
    const bool orphaned =
        entry->record.spec().owner_pid() != 0 && !host_.Alive(OwnerOf(entry->record));
    if (!entry->ending && !orphaned) continue;
    absl::MutexLock lock(&change_mutex_);
    // By now a new slice may have its id. A failure is tried again in the next round.
    if (Find(entry->slice->id()) == entry) Release(entry).status().IgnoreError();
  }
  for (const auto& card : cards_) card->RefillPool();
}

v1::Slice Node::Describe(const Entry& entry, const SliceUsage& usage) {
  v1::Slice slice;
  *slice.mutable_spec() = entry.record.spec();
  slice.mutable_spec()->set_max_bytes(usage.size.max_bytes);
  slice.set_bytes(usage.size.bytes);
  for (const SliceUsage::OnGpu& gpu : usage.gpus) {
    v1::Share& share = *slice.add_shares();
    share.set_gpu_uuid(gpu.uuid);
    share.set_bytes(gpu.size);
    share.set_used_bytes(gpu.used);
    share.set_lent_bytes(gpu.lent);
    share.set_peak_bytes(gpu.peak);
    share.set_missing_bytes(gpu.missing);
  }
  slice.mutable_pids()->Assign(usage.pids.begin(), usage.pids.end());
  slice.set_ending(entry.ending);
  slice.set_refusals(usage.refusals);
  slice.set_resizes(usage.resizes);
  slice.set_kills(usage.kills);
  slice.set_last_resize_error(usage.last_resize_error);
  slice.set_handle_note(entry.record.handle_note());
  if (entry.record.has_imex_channel()) slice.set_imex_channel(entry.record.imex_channel());
  return slice;
}

v1::Status Node::Status() const {
  v1::Status status;
  status.set_version(Version());
  status.set_simulated(hardware_.simulated);
  status.set_driver_version(hardware_.driver_version);
  status.set_cuda_library(hardware_.cuda_library);
  status.set_nvml_library(hardware_.nvml_library);
  std::map<std::string, Bytes> used;
  for (const auto& entry : Snapshot()) {
    const SliceUsage usage = entry->slice->Usage();
    for (const SliceUsage::OnGpu& gpu : usage.gpus) used[gpu.uuid] += gpu.used;
    *status.add_slices() = Describe(*entry, usage);
  }
  for (const auto& card : cards_) {
    const Device::Info& info = card->device().info();
    const Watchdog::Findings findings = watchdog_.FindingsOn(*card);
    v1::Gpu& gpu = *status.add_gpus();
    gpu.set_uuid(info.uuid);
    gpu.set_name(info.name);
    gpu.set_minor(info.minor);
    gpu.set_total_bytes(info.total);
    gpu.set_capacity_bytes(card->capacity());
    gpu.set_reserved_bytes(card->reserved());
    gpu.set_growth_reserve_bytes(card->growth_reserve());
    gpu.set_used_bytes(used[info.uuid]);
    gpu.set_unaccounted_bytes(findings.unaccounted);
    gpu.set_processes_without_slice(findings.strangers);
    gpu.set_kills(findings.kills);
  }
  return status;
}

}  // namespace gpuslice
