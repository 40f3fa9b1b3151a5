#include "sim/cuda/resources.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// No process has anything here: it lies between the heap and the libraries.
constexpr CUdeviceptr kSpareStart = CUdeviceptr{0x21} << 40;
constexpr CUdeviceptr kSpareEnd = CUdeviceptr{0x50} << 40;

void* MapAnchor(int fd) {
  void* anchor = mmap(nullptr, 1, PROT_NONE, MAP_SHARED, fd, 0);
  Require(anchor != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  madvise(anchor, 1, MADV_DONTFORK);
  return anchor;
}

// Returns 0 on failure.
CUdeviceptr MapAnonymous(CUdeviceptr hint, size_t size, int protection) {
  void* start = mmap(AsPointer(hint), size, protection, kAnonymous, -1, 0);
  return start == MAP_FAILED ? 0 : AsAddress(start);
}

}  // namespace

std::shared_ptr<Memory> Memory::Create(const MemoryTraits& traits, Bytes size, Origin origin) {
  const std::optional<Hold> hold = Self().memory.Create(traits, size);
  if (!hold) throw Error{CUDA_ERROR_OUT_OF_MEMORY};
  return std::make_shared<Memory>(*hold, origin);
}

std::shared_ptr<Memory> Memory::Import(MemoryId id) {
  const std::optional<Hold> hold = Self().memory.Reopen(id, Self().record_index);
  return hold ? std::make_shared<Memory>(*hold, Origin::kImported) : nullptr;
}

Memory::Memory(const Hold& hold, Origin origin)
    : id_(hold.id),
      size_(hold.size),
      traits_(hold.traits),
      origin_(origin),
      anchor_(MapAnchor(hold.fd.get())) {
  Attribute(size_);
}

Memory::~Memory() {
  Attribute(-size_);
  munmap(anchor_, 1);
  try {
    Self().memory.Collect(id_);
  } catch (const std::exception&) {
    // The next sweep collects it.
  }
}

void Memory::Attribute(Bytes bytes) const {
  if (origin_ == Origin::kCreated && traits_.gpu != kNoGpu) {
    Self().record().used[traits_.gpu] += bytes;
  }
}

Account::Account(int gpu)
    : gpu_(gpu), memory_(Memory::Create({.gpu = gpu}, 0, Memory::Origin::kAccount)) {}

void Account::Add(Bytes bytes) {
  // Giving back always counts; if the machine can't be told now, the next change tells it.
  if (bytes < 0) total_ += std::exchange(bytes, 0);
  Require(Self().memory.Resize(memory_->id(), total_ + bytes), CUDA_ERROR_OUT_OF_MEMORY);
  total_ += bytes;
}

Charge::~Charge() {
  try {
    Resize(0);
  } catch (...) {
    // See Account::Add.
  }
}

void Charge::Resize(Bytes bytes) {
  const Bytes change = bytes - bytes_;
  if (change > 0) account_->Add(change);
  if (listed_) Self().record().used[account_->gpu()] += change;
  bytes_ = bytes;
  if (change < 0) account_->Add(change);
}

AddressRange::AddressRange(size_t size, bool backed, size_t alignment, CUdeviceptr hint) {
  Require(size <= kMaxBytes && alignment <= kMaxBytes, CUDA_ERROR_OUT_OF_MEMORY);
  size_ = RoundUp(size, getpagesize());
  const int protection = backed ? PROT_READ | PROT_WRITE : PROT_NONE;
  if (hint != 0 && hint % alignment == 0) {
    base_ = MapAnonymous(hint, size_, protection);
    if (base_ == hint) return;
    if (base_ != 0) munmap(AsPointer(base_), size_);
  }
  if (const CUdeviceptr start = MapAnonymous(0, size_ + alignment, protection); start != 0) {
    base_ = RoundUp(start, alignment);
    if (base_ != start) munmap(AsPointer(start), base_ - start);
    munmap(AsPointer(base_ + size_), start + alignment - base_);
    return;
  }
  // ThreadSanitizer leaves too few addresses for the terabytes that the driver can reserve.
  static CUdeviceptr spare = kSpareStart;
  base_ = RoundUp(spare, alignment);
  Require(!backed && base_ + size_ <= kSpareEnd, CUDA_ERROR_OUT_OF_MEMORY);
  spare = base_ + size_;
  mapped_ = false;
}

AddressRange::~AddressRange() {
  if (mapped_) munmap(AsPointer(base_), size_);
}

void AddressRange::ExposeToCpu(CUdeviceptr address, const Memory& memory, int protection) const {
  Require(mapped_, CUDA_ERROR_NOT_SUPPORTED);
  UniqueFd file;
  if (protection != PROT_NONE) file = Self().memory.OpenContents(memory.id(), O_RDWR);
  const int flags = MAP_FIXED | (file.valid() ? MAP_SHARED : kAnonymous);
  Require(mmap(AsPointer(address), memory.size(), protection, flags, file.get(), 0) != MAP_FAILED,
          CUDA_ERROR_OUT_OF_MEMORY);
}

Block::Block(int gpu, size_t size)
    : memory_(Memory::Create({.gpu = gpu, .rdma = Self().spec().rdma}, size)),
      range_(size, false),
      gaps_{{0, size}} {}

std::optional<size_t> Block::Take(size_t size) {
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& it) { return it.second >= size; });
  if (gap == gaps_.end()) return std::nullopt;
  const auto [offset, length] = *gap;
  gaps_.erase(gap);
  if (length > size) gaps_[offset + size] = length - size;
  return offset;
}

void Block::Give(size_t offset, size_t size) {
  if (const auto next = gaps_.extract(offset + size)) size += next.mapped();
  if (auto previous = gaps_.lower_bound(offset); previous != gaps_.begin()) {
    --previous;
    if (previous->first + previous->second == offset) {
      previous->second += size;
      return;
    }
  }
  gaps_[offset] = size;
}

}  // namespace gpuslice::sim::cuda
