#include "client/lib/access_set.h"

#include "client/lib/arguments.h"
#include "client/lib/context.h"

namespace gpuslice::lib {
namespace {

constexpr CUmemAccess_flags kNone = CU_MEM_ACCESS_FLAGS_PROT_NONE;

// Returns a phrase such as "GPU 1, GPU 3".
std::string Names(std::span<const CUmemAccessDesc> entries) {
  std::string text;
  for (const CUmemAccessDesc& entry : entries) {
    if (!text.empty()) text += ", ";
    text += Name(entry.location);
  }
  return text;
}

}  // namespace

Status AccessSet::Update(const PeerUpdate& update, const Apply& apply) {
  if (update.change < GPUSLICE_PEERS_ADD || update.change > GPUSLICE_PEERS_REPLACE) {
    return Invalid(update.change, " is not a change of peers");
  }
  CUmemAccess_flags flags = kNone;
  if (update.change != GPUSLICE_PEERS_REMOVE) {
    GPUSLICE_TRY(ToFlags(update.access, owner_.most_for_peers, flags));
  }

  Peers next = peers_;
  if (update.change == GPUSLICE_PEERS_REPLACE) {
    for (auto& peer : next) peer.second = kNone;
  }
  for (const CUdevice device : update.devices) {
    if (device != owner_.device) next[device] = flags;
  }

  std::vector<CUmemAccessDesc> changes;
  std::vector<CUmemAccessDesc> undo;
  std::vector<CUdevice> losers;
  for (const auto& [device, after] : next) {
    const auto known = peers_.find(device);
    const CUmemAccess_flags before = known == peers_.end() ? kNone : known->second;
    if (after == before) continue;
    if (before == kNone) GPUSLICE_TRY(CheckReach(device));
    if (after < before) losers.push_back(device);
    changes.push_back({OnDevice(device), after});
    undo.push_back({OnDevice(device), before});
  }
  if (changes.empty()) return {};

  // A GPU that has failed can't be waited for, and must still be able to lose its access.
  if (!losers.empty()) static_cast<void>(Context::WaitForAll(*runtime_, losers));
  if (const CUresult result = apply(changes)) {
    apply(undo);  // The driver doesn't promise that a batch is all or nothing.
    return runtime_->Check(result, "set the access of ", Names(changes));
  }
  std::erase_if(next, [](const auto& peer) { return peer.second == kNone; });
  peers_ = std::move(next);
  return {};
}

Status AccessSet::Cover(CUdeviceptr address, size_t size) const {
  std::vector<CUmemAccessDesc> entries;
  if (owner_.access != kNone) {
    entries.push_back({OnDevice(owner_.device), owner_.access});
    if (owner_.memory.type != CU_MEM_LOCATION_TYPE_DEVICE) {
      entries.push_back({owner_.memory, owner_.access});
    }
  }
  for (const auto& [device, flags] : peers_) entries.push_back({OnDevice(device), flags});
  if (entries.empty()) return {};
  return runtime_->Check(runtime_->cuMemSetAccess(address, size, entries.data(), entries.size()),
                         "set the access of ", Names(entries));
}

Status AccessSet::CheckReach(CUdevice device) const {
  GPUSLICE_TRY(runtime_->CheckDevice(device));
  const CUdevice home = owner_.memory.id;
  // Every GPU reaches host memory, and only the driver can judge memory on a GPU that isn't ours.
  if (owner_.memory.type != CU_MEM_LOCATION_TYPE_DEVICE || home == device ||
      !runtime_->CheckDevice(home).ok()) {
    return {};
  }
  int reachable = 0;
  GPUSLICE_TRY(runtime_->Check(runtime_->cuDeviceCanAccessPeer(&reachable, device, home),
                               "find whether GPU ", device, " reaches GPU ", home));
  if (reachable != 0) return {};
  return Failure(GPUSLICE_UNREACHABLE_PEER, "GPU ", device, " has no peer access to GPU ", home);
}

Status AccessSet::Wait() const {
  std::vector<CUdevice> devices = {owner_.device};
  for (const auto& peer : peers_) devices.push_back(peer.first);
  return Context::WaitForAll(*runtime_, devices);
}

}  // namespace gpuslice::lib
