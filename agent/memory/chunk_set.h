#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "agent/memory/chunk.h"

namespace gpuslice {

// Chunks that no process has, by size.
class ChunkSet {
 public:
  Bytes bytes() const { return bytes_; }
  bool Has(Bytes size) const { return chunks_.contains(size); }

  void Add(Chunk chunk);
  void Add(ChunkSet other);

  // Removes the largest chunk of at most `size`.
  std::optional<Chunk> TakeAtMost(Bytes size);
  // Removes the smallest chunk of at least `size`.
  std::optional<Chunk> TakeAtLeast(Bytes size);
  // Removes as many of the smallest chunks as make at most `size`, if they are `count` or more.
  ChunkSet TakeSmallest(Bytes size, size_t count);

  // Calls `keep` for each chunk that has come in without a record.
  void Keep(const std::function<void(Chunk&)>& keep);
  // Erases the chunks' records, at the cost of one exchange with the keeper.
  void Unkeep();

  // Whether the keeper would hold the memory for a while after the chunks were closed.
  bool SlowToFree() const;

  // Largest first.
  std::vector<Chunk> Chunks() &&;

 private:
  using Map = std::multimap<Bytes, Chunk>;
  Chunk Take(Map::iterator at);

  Map chunks_;
  Bytes bytes_ = 0;
  bool has_unkept_ = false;
};

}  // namespace gpuslice
