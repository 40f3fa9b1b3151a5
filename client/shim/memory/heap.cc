#include "client/shim/memory/heap.h"

#include <algorithm>

namespace gpuslice::shim {
namespace {

// The agent may give this much more than it was asked for.
constexpr Bytes kOvershoot = 1_GiB;
constexpr CUmemAccess_flags kReadWrite = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

}  // namespace

CUresult Heap::Allocate(Bytes size, uint32_t flags, CUdeviceptr& address) {
  const Lock lock(mutex_);
  CUresult result = CUDA_SUCCESS;
  for (address = 0; address == 0 && result == CUDA_SUCCESS;) {
    if (const std::optional<Range> fit = free_.BestFit(size)) {
      address = fit->start;
      free_.Remove({address, size});
      vacant_.Remove({address, size});
    } else {
      const Range tail = BestTail(size);
      result = tail.size > 0 ? Extend(tail, size, flags) : Build(size, flags, address);
    }
  }
  has_spares_ = spares_.bytes() > 0;
  if (result == CUDA_SUCCESS) return result;
  // An earlier round may have mapped the start of the block.
  std::vector<Piece> unused;
  for (const auto& [start, bytes] : std::map(vacant_.ranges())) Trim({start, bytes}, unused);
  Return(std::move(unused));
  return result;
}

Range Heap::BestTail(Bytes size) const {
  Range best;
  for (const auto& [start, bytes] : free_.ranges()) {
    if (bytes > best.size && addresses_.GapAt(start + bytes) >= size - bytes + kOvershoot)
      best = {start, bytes};
  }
  return best;
}

CUresult Heap::Build(Bytes size, uint32_t flags, CUdeviceptr& address) {
  const bool has_room = connection_.meter().Room(gpu_).value_or(size) >= size;
  Spares::Parts parts = spares_.TakeFor(size, has_room);
  CUresult result =
      parts.size() < size ? Take(size - parts.size(), flags, parts.loose) : CUDA_SUCCESS;
  if (result == CUDA_SUCCESS && parts.size() == size) {
    result = MapBlock(parts, address);
  } else if (result == CUDA_SUCCESS) {
    for (Piece& piece : std::exchange(parts.run.pieces, {}))
      parts.loose.insert(parts.loose.begin(), std::move(piece))->mapping.Reset();
    result = MapFree(parts.loose, {}, size);
  }
  spares_.Add(std::move(parts));
  return result;
}

CUresult Heap::Extend(Range tail, Bytes size, uint32_t flags) {
  std::vector<Piece> pieces;
  CUresult result = Take(size - tail.size, flags, pieces);
  if (result == CUDA_SUCCESS) result = MapFree(pieces, tail, size);
  spares_.Add({.loose = std::move(pieces)});
  return result;
}

CUresult Heap::Take(Bytes size, uint32_t flags, std::vector<Piece>& pieces) {
  const int64_t count = batches_.Next(size, connection_.meter().Room(gpu_).value_or(0));
  if (count > 1) wire::StoreWord(connection_.meter().gauges().arriving[gpu_], (count - 1) * size);
  std::optional<Answer> answer = connection_.Ask({.head = {.op = wire::Op::kTake,
                                                           .gpu = static_cast<uint8_t>(gpu_),
                                                           .flags = flags,
                                                           .bytes = size,
                                                           .used = count - 1}});
  if (ResultOf(answer) != CUDA_SUCCESS) return ResultOf(answer);
  std::vector<Piece> granted;
  const CUresult result = Grant(connection_, gpu_, *std::move(answer)).Import(driver_, granted);
  held_ += SizeOf(granted);
  std::vector<Piece> spare;
  for (Piece& piece : granted) {
    const bool needed = size > 0;
    size -= piece.chunk.bytes;
    (needed ? pieces : spare).push_back(std::move(piece));
  }
  spares_.AddBatch(std::move(spare));
  return result;
}

CUresult Heap::MapBlock(Spares::Parts& parts, CUdeviceptr& address) {
  Range& addresses = parts.run.addresses;
  if (addresses.size == 0) {
    const Bytes extent = AddressSpace::ExtentFor(parts.size());
    CUdeviceptr start = 0;
    if (const CUresult found = addresses_.FindGap(extent, false, start); found != CUDA_SUCCESS)
      return found;
    addresses = {start, extent};
    addresses_.Take(addresses);
  }
  // The small ones go last, where a block of another size can replace them.
  std::ranges::sort(parts.loose, std::greater(),
                    [](const Piece& piece) { return piece.chunk.bytes; });
  const CUresult result = MapPieces(driver_, addresses.start + SizeOf(parts.run.pieces),
                                    parts.loose, devices_, kReadWrite);
  if (result != CUDA_SUCCESS) return result;
  address = addresses.start;
  extents_.emplace(address, std::exchange(addresses, {}).size);
  Install(parts.run.pieces);
  Install(parts.loose);
  return CUDA_SUCCESS;
}

CUresult Heap::MapFree(std::vector<Piece>& pieces, Range tail, Bytes size) {
  const Bytes bytes = SizeOf(pieces);
  CUdeviceptr start = tail.end();
  CUresult result = CUDA_SUCCESS;
  // They need room after them, to be extended.
  if (tail.size == 0 || bytes > addresses_.GapAt(start))
    result = addresses_.FindGap(std::max(size, bytes) + kOvershoot, /*largest=*/true, start);
  if (result == CUDA_SUCCESS) result = MapPieces(driver_, start, pieces, devices_, kReadWrite);
  if (result != CUDA_SUCCESS) return result;
  Install(pieces);
  addresses_.Take({start, bytes});
  free_.Add({start, bytes});
  vacant_.Add({start, bytes});
  return CUDA_SUCCESS;
}

void Heap::Install(std::vector<Piece>& pieces) {
  for (Piece& piece : std::exchange(pieces, {})) {
    const CUdeviceptr start = piece.mapping.address();
    pieces_.emplace(start, std::move(piece));
  }
}

std::optional<Run> Heap::ExtractRun(Range block) {
  const auto extent = extents_.extract(block.start);
  if (extent.empty()) return std::nullopt;
  Run run{.addresses = {block.start, extent.mapped()}};
  for (auto at = pieces_.find(block.start); at != pieces_.end() && at->first < block.end();
       at = pieces_.erase(at)) {
    run.pieces.push_back(std::move(at->second));
  }
  return run;
}

void Heap::Trim(Range range, std::vector<Piece>& unused) {
  auto at = pieces_.lower_bound(range.start);
  while (at != pieces_.end() && at->first + at->second.chunk.bytes <= range.end()) {
    const Range piece{at->first, at->second.chunk.bytes};
    held_ += piece.size - free_.Subtract(piece);  // Return() takes off its retired part too.
    vacant_.Remove(piece);
    addresses_.Give(piece);
    unused.push_back(std::move(at->second));
    at = pieces_.erase(at);
  }
}

void Heap::Return(std::vector<Piece> unused) {
  const Bytes size = SizeOf(unused);
  if (size > 0) ReturnPieces(connection_, gpu_, std::move(unused));
  // Until the agent has them they must show as unused, or it would refuse a sibling and not wait.
  held_ -= size;
  has_spares_ = spares_.bytes() > 0;
  addresses_.DropEmptyRegions();
}

void Heap::Free(std::span<const Range> blocks) {
  const Lock lock(mutex_);
  std::vector<Piece> unused;
  for (const Range block : blocks) {
    if (std::optional<Run> run = ExtractRun(block)) {
      spares_.AddFreed(*std::move(run));
    } else {
      free_.Add(block);
      Trim(vacant_.Add(block), unused);
    }
  }
  Return(std::move(unused));
}

void Heap::Retire(Range block) {
  const Lock lock(mutex_);
  std::vector<Piece> unused;
  if (std::optional<Run> run = ExtractRun(block)) {
    unused = std::move(run->pieces);
    addresses_.Give(run->addresses);
  } else {
    held_ -= block.size;
    Trim(vacant_.Add(block), unused);
  }
  Return(std::move(unused));
}

void Heap::Release(Bytes amount) {
  const Lock lock(mutex_);
  batches_.Reset();
  Return(spares_.TakeOldest(amount));
}

void Heap::ForEachPiece(const std::function<void(Piece&)>& visit) {
  for (auto& [start, piece] : pieces_) visit(piece);
  spares_.ForEachPiece(visit);
}

void Heap::Pause(std::vector<MappedPiece>& pieces) {
  const Lock lock(mutex_);
  mutex_.Pause();
  ForEachPiece([&, devices = devices_](Piece& piece) {
    pieces.push_back({&piece, devices, kReadWrite});
  });
}

std::vector<wire::Entry> Heap::ChunksOf(Range range, Bytes& offset) {
  const Lock lock(mutex_);
  auto at = std::prev(pieces_.upper_bound(range.start));
  offset = static_cast<Bytes>(range.start - at->first);
  std::vector<wire::Entry> chunks;
  for (; at != pieces_.end() && at->first < range.end(); ++at) chunks.push_back(at->second.chunk);
  return chunks;
}

CUresult Heap::SetPeer(CUdevice peer, bool allowed) {
  const Lock lock(mutex_);
  if (peer == devices_[0] || allowed == (std::ranges::count(devices_, peer) > 0))
    return CUDA_SUCCESS;
  RangeSet mapped;
  ForEachPiece([&](const Piece& piece) {
    if (piece.mapping.size() > 0) mapped.Add({piece.mapping.address(), piece.mapping.size()});
  });
  auto apply = [&](bool on) {
    CUresult first = CUDA_SUCCESS;
    for (const auto& [start, size] : mapped.ranges()) {
      const CUresult result = SetAccess(driver_, start, size, {&peer, 1},
                                        on ? kReadWrite : CU_MEM_ACCESS_FLAGS_PROT_NONE);
      if (first == CUDA_SUCCESS) first = result;
    }
    return first;
  };
  if (const CUresult result = apply(allowed); result != CUDA_SUCCESS) {
    apply(!allowed);
    return result;
  }
  if (allowed) {
    devices_.push_back(peer);
  } else {
    std::erase(devices_, peer);
  }
  return CUDA_SUCCESS;
}

}  // namespace gpuslice::shim
