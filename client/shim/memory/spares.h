#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "client/shim/agent/grant.h"
#include "client/shim/support/range_set.h"

namespace gpuslice::shim {

// Pieces that are mapped side by side, from the start of addresses that are theirs alone.
struct Run {
  Range addresses;
  std::vector<Piece> pieces;
};

// The pieces that a heap has and that no block is in, and the choice of those for a new block.
//
// A block is only ever made of whole pieces, so it pins nothing else. Mapping a piece costs as much
// as an allocation of the driver's, so the best start for a block is a run that is mapped already.
// Not thread-safe.
class Spares {
 public:
  // The largest that the agent hands out. It has these ready, and must cut all others.
  static constexpr Bytes kWholeChunk = 128_MiB;

  struct Parts {
    Bytes size() const { return SizeOf(run.pieces) + SizeOf(loose); }

    Run run;                   // It may be empty. If not, it has addresses for the whole block.
    std::vector<Piece> loose;  // Not mapped.
  };

  // `give_addresses` gets those of a run that has lost its last piece.
  explicit Spares(std::function<void(Range)> give_addresses)
      : give_addresses_(std::move(give_addresses)) {}

  Bytes bytes() const { return bytes_; }

  // Takes the run of a freed block.
  void AddFreed(Run run) { Insert({std::move(run), /*intact=*/true}); }
  // Takes pieces that came in a batch, for more blocks of their size.
  void AddBatch(std::vector<Piece> pieces) { AddLoose(std::move(pieces), /*intact=*/true); }
  void Add(Parts parts);

  // Removes parts of at most `size` in all. While the slice has room it leaves alone what is likely
  // to be wanted as it is, and what the agent can match without a cut.
  Parts TakeFor(Bytes size, bool slice_has_room);
  // Removes and unmaps the oldest pieces, until they make `amount`.
  std::vector<Piece> TakeOldest(Bytes amount);

  void ForEachPiece(const std::function<void(Piece&)>& visit);

 private:
  // A run, or with no addresses one loose piece.
  struct Entry {
    Run run;
    bool intact = false;  // It is just as the program freed it, or as its batch came.
  };
  using Age = uint64_t;
  using Index = std::set<std::pair<Bytes, Age>>;

  void AddLoose(std::vector<Piece> pieces, bool intact);
  void Insert(Entry entry) { Insert(++newest_, std::move(entry)); }
  void Insert(Age age, Entry entry);
  Entry Extract(Age age);
  Piece TakeLastPiece(Age age);
  void NoteBroken(Entry& entry);
  bool ForgetBroken(Bytes size);
  Run TakeStartFor(Bytes size, bool slice_has_room);
  std::optional<Piece> TakePiece(Bytes least, Bytes most, bool from_runs, bool from_batches);

  const std::function<void(Range)> give_addresses_;
  std::map<Age, Entry> entries_;
  Index runs_by_size_;
  Index runs_by_last_piece_;
  Index loose_by_size_;
  std::deque<std::pair<Bytes, int>>
      broken_;  // The sizes of the last runs to be broken, and counts.
  Age newest_ = 0;
  Bytes bytes_ = 0;
};

}  // namespace gpuslice::shim
