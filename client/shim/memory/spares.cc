#include "client/shim/memory/spares.h"

#include <algorithm>
#include <limits>

namespace gpuslice::shim {
namespace {

constexpr Bytes kWhole = Spares::kWholeChunk;
constexpr size_t kRememberedSizes = 32;
constexpr int kCandidatesEachWay = 8;
// What the driver takes for a piece, in tens of microseconds.
constexpr int64_t kUnmapCost = 2;
constexpr int64_t kMapCost = 3;

// Returns the smallest piece that may come next when a block lacks `lack`. Many small pieces would
// be slow to map and to copy.
Bytes SmallestPieceFor(Bytes lack) { return std::min(lack, kWhole) / 2; }

// The part of a run that could start a block.
struct Start {
  size_t pieces = 0;
  Bytes bytes = 0;
};

Start StartIn(const Run& run, Bytes size) {
  Start start;
  for (const Piece& piece : run.pieces) {
    const Bytes lack = size - start.bytes;
    if (piece.chunk.bytes > lack || piece.chunk.bytes < SmallestPieceFor(lack)) break;
    start = {start.pieces + 1, start.bytes + piece.chunk.bytes};
  }
  return start;
}

}  // namespace

void Spares::Insert(Age age, Entry entry) {
  const Run& run = entry.run;
  if (run.pieces.empty()) return give_addresses_(run.addresses);
  const Bytes size = SizeOf(run.pieces);
  bytes_ += size;
  if (run.addresses.size == 0) {
    loose_by_size_.emplace(size, age);
  } else {
    runs_by_size_.emplace(size, age);
    runs_by_last_piece_.emplace(run.pieces.back().chunk.bytes, age);
  }
  entries_.emplace(age, std::move(entry));
}

Spares::Entry Spares::Extract(Age age) {
  Entry entry = std::move(entries_.extract(age).mapped());
  const Bytes size = SizeOf(entry.run.pieces);
  bytes_ -= size;
  loose_by_size_.erase({size, age});
  runs_by_size_.erase({size, age});
  runs_by_last_piece_.erase({entry.run.pieces.back().chunk.bytes, age});
  return entry;
}

void Spares::AddLoose(std::vector<Piece> pieces, bool intact) {
  for (Piece& piece : pieces) {
    Entry entry{.intact = intact};
    entry.run.pieces.push_back(std::move(piece));
    Insert(std::move(entry));
  }
}

void Spares::Add(Parts parts) {
  AddLoose(std::move(parts.loose), /*intact=*/false);
  Insert({std::move(parts.run)});
}

void Spares::NoteBroken(Entry& entry) {
  if (!std::exchange(entry.intact, false) || entry.run.addresses.size == 0) return;
  std::pair<Bytes, int> note{SizeOf(entry.run.pieces), 1};
  if (const auto at = std::ranges::find(broken_, note.first, &decltype(note)::first);
      at != broken_.end()) {
    note.second += at->second;
    broken_.erase(at);
  }
  broken_.push_back(note);
  if (broken_.size() > kRememberedSizes) broken_.pop_front();
}

bool Spares::ForgetBroken(Bytes size) {
  const auto at = std::ranges::find(broken_, size, &std::pair<Bytes, int>::first);
  if (at == broken_.end()) return false;
  if (--at->second == 0) broken_.erase(at);
  return true;
}

Piece Spares::TakeLastPiece(Age age) {
  Entry entry = Extract(age);
  NoteBroken(entry);
  Piece piece = std::move(entry.run.pieces.back());
  entry.run.pieces.pop_back();
  piece.mapping.Reset();
  Insert(age, std::move(entry));
  return piece;
}

Run Spares::TakeStartFor(Bytes size, bool slice_has_room) {
  auto at = runs_by_size_.lower_bound({size, 0});
  for (int i = 0; i < kCandidatesEachWay && at != runs_by_size_.begin(); ++i) --at;
  Age best = 0;
  size_t best_pieces = 0;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int i = 0; i < 2 * kCandidatesEachWay && at != runs_by_size_.end(); ++i, ++at) {
    const auto& [run_size, age] = *at;
    const Run& run = entries_.at(age).run;
    const Start start = StartIn(run, size);
    if (start.pieces == 0 || run.addresses.size < size ||
        (slice_has_room && run_size - start.bytes > 2 * kWhole)) {
      continue;
    }
    const int64_t cost = kUnmapCost * static_cast<int64_t>(run.pieces.size() - start.pieces) +
                         kMapCost * (RoundUp(size - start.bytes, kWhole) / kWhole);
    if (cost < least_cost)
      std::tie(best, best_pieces, least_cost) = std::tuple(age, start.pieces, cost);
  }
  if (best == 0) return {};
  Entry entry = Extract(best);
  NoteBroken(entry);
  Parts rest;
  for (; entry.run.pieces.size() > best_pieces; entry.run.pieces.pop_back())
    rest.loose.emplace_back(std::move(entry.run.pieces.back())).mapping.Reset();
  Add(std::move(rest));
  return std::move(entry.run);
}

std::optional<Piece> Spares::TakePiece(Bytes least, Bytes most, bool from_runs, bool from_batches) {
  auto largest_in = [&](const Index& index) {
    const auto above = index.lower_bound({most + 1, 0});
    return above == index.begin() ? Index::value_type{}
                                  : *index.lower_bound({std::prev(above)->first, 0});
  };
  Index::value_type loose = largest_in(loose_by_size_);
  if (loose.first >= least && loose.first < most && !from_batches &&
      entries_.at(loose.second).intact)
    loose = {};
  const Index::value_type last = from_runs ? largest_in(runs_by_last_piece_) : Index::value_type{};
  const auto [size, age] = last.first > loose.first ? last : loose;
  if (size < least) return std::nullopt;
  return TakeLastPiece(age);
}

Spares::Parts Spares::TakeFor(Bytes size, bool slice_has_room) {
  if (const auto same = runs_by_size_.lower_bound({size, 0});
      same != runs_by_size_.end() && same->first == size) {
    return {Extract(same->second).run};
  }
  // A program that comes back to a size would otherwise have runs broken for each other for ever.
  const bool may_break = !ForgetBroken(size) || !slice_has_room;
  Parts parts{may_break ? TakeStartFor(size, slice_has_room) : Run{}};
  Bytes lack = size - parts.size();
  auto take = [&](Bytes least, Bytes most, bool from_runs) {
    std::optional<Piece> piece = TakePiece(least, most, from_runs, !slice_has_room);
    if (!piece) return false;
    lack -= parts.loose.emplace_back(*std::move(piece)).chunk.bytes;
    return true;
  };
  while (lack >= kWhole && take(kWhole, kWhole, !slice_has_room)) {
  }
  lack %= kWhole;
  while (lack > 0 && take(SmallestPieceFor(lack), lack, may_break)) {
  }
  return parts;
}

std::vector<Piece> Spares::TakeOldest(Bytes amount) {
  std::vector<Piece> pieces;
  while (amount > 0 && !entries_.empty()) {
    Run run = Extract(entries_.begin()->first).run;
    amount -= SizeOf(run.pieces);
    for (Piece& piece : run.pieces) pieces.emplace_back(std::move(piece)).mapping.Reset();
    give_addresses_(run.addresses);
  }
  return pieces;
}

void Spares::ForEachPiece(const std::function<void(Piece&)>& visit) {
  for (auto& [age, entry] : entries_) std::ranges::for_each(entry.run.pieces, visit);
}

}  // namespace gpuslice::shim
