#include "agent/node/build_slice.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "agent/node/compute.h"
#include "agent/placement/fabric.h"
#include "agent/slice/recovery.h"
#include "common/status_macros.h"
#include "control/refusal.h"

namespace gpuslice {
namespace {

uint64_t RandomKey() {
  std::random_device random("/dev/urandom");
  return std::uniform_int_distribution<uint64_t>()(random);
}

absl::Status ChooseChannel(const NodeParts& node, const std::vector<Card*>& cards,
                           v1::Ledger::Slice& record) {
  FabricSituation situation;
  situation.supported =
      std::ranges::all_of(cards, [](Card* card) { return card->device().info().fabric; });
  const absl::StatusOr<std::vector<unsigned>> channels = node.gpus.hardware().ImexChannels();
  if (situation.supported && MayGetChannel(record.spec(), node.options.imex))
    RETURN_IF_ERROR(channels.status());
  if (channels.ok()) situation.channels = *channels;
  for (const auto& other : node.slices.All()) {
    if (!other->record.has_imex_channel()) continue;
    situation.holders.push_back({other->record.imex_channel(), other->spec().tenant().namespace_(),
                                 AreSiblings(record.spec(), other->spec())});
  }
  ASSIGN_OR_RETURN(const HandleChoice choice,
                   ChooseHandles(record.spec(), node.options.imex, situation));
  if (choice.channel) record.set_imex_channel(*choice.channel);
  record.set_handle_note(choice.note);
  record.mutable_spec()->set_handle_type(choice.channel ? v1::HANDLE_TYPE_FABRIC
                                                        : v1::HANDLE_TYPE_POSIX);
  return absl::OkStatus();
}

std::shared_ptr<Group> GroupFor(const SliceTable& slices, const v1::SliceSpec& spec) {
  for (const auto& other : slices.All()) {
    if (AreSiblings(spec, other->spec())) return other->slice->context().group;
  }
  return std::make_shared<Group>();
}

std::shared_ptr<SliceEntry> MakeEntry(NodeParts& node, const v1::Ledger::Slice& record,
                                      Budget::Shares shares) {
  const v1::SliceSpec& spec = record.spec();
  auto entry = std::make_shared<SliceEntry>();
  entry->record = record;
  entry->ending = record.ending();
  for (const auto& share : shares) entry->cards.push_back(&share->card());

  SliceContext context{spec.id(), node.host, node.events, GroupFor(node.slices, spec)};
  if (!record.keys().empty())
    context.recorder = keeper::RecorderFor(node.store->keeper(), record.keys(0));
  AddCompute(node, *entry, context);
  auto save = [&promises = node.promises, id = spec.id()](const SliceSize& size) {
    return promises.UpdateLedger([&](v1::Ledger& ledger) {
      for (v1::Ledger::Slice& saved : *ledger.mutable_slices()) {
        if (saved.spec().id() != id) continue;
        saved.set_bytes(size.bytes);
        saved.mutable_spec()->set_max_bytes(size.max_bytes);
      }
    });
  };
  SliceConfig config{.size = {record.bytes(), spec.max_bytes()},
                     .arena = spec.allocator() == v1::ALLOCATOR_ARENA,
                     .kill_over_limit = node.options.kill_over_limit,
                     .save = save};
  entry->slice = std::make_unique<Slice>(std::move(context), std::move(config), std::move(shares));
  return entry;
}

void RestoreSlice(NodeParts& node, const v1::Ledger::Slice& record) {
  // Checked first: a share that ends now would let the pool take the later slices' memory.
  if (std::ranges::any_of(record.gpu_uuids(), [&](const std::string& uuid) {
        return node.gpus.Find(uuid) == nullptr;
      })) {
    node.events.Publish({record.spec().id(), "SliceEnded", "one of its GPUs is gone", true});
    node.store->ledger().RemoveSlice(record.spec().id());
    return;
  }
  const Bytes each = PerGpu(record.bytes(), record.gpu_uuids_size());
  const Bytes sold = PerGpu(record.spec().bytes(), record.gpu_uuids_size());
  Budget::Shares shares;
  for (const std::string& uuid : record.gpu_uuids()) {
    Card& card = *node.gpus.Find(uuid);
    card.Restore(each, sold, node.host.Now());
    shares.push_back(std::make_unique<Share>(card, each, sold, ChunkSet()));
  }
  node.slices.Add(MakeEntry(node, record, std::move(shares)));
}

}  // namespace

absl::StatusOr<std::shared_ptr<SliceEntry>> BuildSlice(NodeParts& node, v1::Ledger::Slice record,
                                                       const SliceEntries& replaced) {
  const v1::SliceSpec& spec = record.spec();
  ReplacedByCard inherited = node.placer.ReplacedMemoryOf(spec);
  record.add_keys(RandomKey());
  for (const auto& old : replaced) record.mutable_keys()->MergeFrom(old->record.keys());
  ASSIGN_OR_RETURN(const std::vector<Card*> cards, node.placer.Place(spec, inherited));
  RETURN_IF_ERROR(ChooseChannel(node, cards, record));

  const Bytes each = PerGpu(spec.bytes(), cards.size());
  Budget::Shares shares;
  for (Card* card : cards) {
    const Bytes lack = std::max<Bytes>(each - inherited[card].size, 0);
    ASSIGN_OR_RETURN(ChunkSet memory, card->Reserve(lack, each));
    shares.push_back(std::make_unique<Share>(*card, lack, each, std::move(memory)));
    record.add_gpu_uuids(card->uuid());
  }
  std::shared_ptr<SliceEntry> entry = MakeEntry(node, record, std::move(shares));
  absl::Cleanup discard = [&] {
    std::error_code ignored;
    fs::remove_all(node.DirectoryOf(spec.id()), ignored);
  };
  RETURN_IF_ERROR(AsNodesFault(StartServing(node, *entry)));
  auto enter = [&](v1::Ledger& ledger) {
    auto& slices = *ledger.mutable_slices();
    slices.erase(std::remove_if(slices.begin(), slices.end(),
                                [&](const auto& old) { return Replaces(spec, old.spec().id()); }),
                 slices.end());
    *slices.Add() = record;
  };
  // Slices that may wait are ordered by the line alone. If one held its place there while a
  // promise kept it out, the promised slice could never pass it.
  RETURN_IF_ERROR(AsNodesFault(spec.wait() ? node.store->ledger().Update(enter)
                                           : node.promises.UpdateLedger(enter)));
  std::move(discard).Cancel();
  return entry;
}

void RestoreSlices(NodeParts& node, std::map<uint64_t, KeptSlice> kept) {
  const v1::Ledger saved = node.store->ledger().Read();
  for (const v1::Ledger::Slice& record : saved.slices()) RestoreSlice(node, record);
  std::vector<SliceToRecover> to_recover;
  for (const auto& entry : node.slices.All()) {
    for (const uint64_t key : entry->record.keys()) {
      if (const auto at = kept.find(key); at != kept.end())
        to_recover.push_back({entry->slice.get(), &at->second});
    }
  }
  if (const size_t chunks = RecoverSlices(to_recover); chunks > 0)
    spdlog::info("took {} chunks back from the keeper", chunks);
}

absl::Status StartServing(NodeParts& node, SliceEntry& entry) {
  ASSIGN_OR_RETURN(entry.server, SliceServer::Start(*entry.slice, entry.owner(), node.timings,
                                                    node.DirectoryOf(entry.slice->id())));
  return absl::OkStatus();
}

absl::Status AsNodesFault(const absl::Status& status) {
  return RefusesSpec(status) ? absl::InternalError(status.message()) : status;
}

}  // namespace gpuslice
