#pragma once

#include <map>
#include <memory>
#include <optional>

#include "sim/cuda/api.h"
#include "sim/memory_table.h"

// Owners of a process's memory and addresses. Constructors and Resize throw Error.
namespace gpuslice::sim::cuda {

// One hold on an allocation. It uses a mapping and no fd, as the driver's handles use none.
class Memory {
 public:
  enum class Origin {
    kCreated,   // Counts in the process's figure.
    kImported,  // Doesn't.
    kAccount,   // Its Account does the counting.
  };

  static std::shared_ptr<Memory> Create(const MemoryTraits& traits, Bytes size,
                                        Origin origin = Origin::kCreated);
  // Null if the allocation has ended.
  static std::shared_ptr<Memory> Import(MemoryId id);

  Memory(const Hold& hold, Origin origin);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  MemoryId id() const { return id_; }
  size_t size() const { return size_; }
  const MemoryTraits& traits() const { return traits_; }
  bool imported() const { return origin_ == Origin::kImported; }

 private:
  void Attribute(Bytes bytes) const;

  const MemoryId id_;
  const Bytes size_;
  const MemoryTraits traits_;
  const Origin origin_;
  void* const anchor_;
};

// All that a process takes from one GPU and can't share, as a single allocation that changes size.
class Account {
 public:
  explicit Account(int gpu);

  int gpu() const { return gpu_; }
  void Add(Bytes bytes);

 private:
  const int gpu_;
  const std::shared_ptr<Memory> memory_;
  Bytes total_ = 0;
};

// A part of an Account.
class Charge {
 public:
  // `listed` is whether NVML shows it in the process's figure.
  explicit Charge(Account& account, bool listed = true) : account_(&account), listed_(listed) {}
  Charge(Charge&& other) noexcept
      : account_(other.account_), listed_(other.listed_), bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&&) = delete;
  ~Charge();

  Bytes bytes() const { return bytes_; }
  void Resize(Bytes bytes);

 private:
  Account* account_;
  bool listed_;
  Bytes bytes_ = 0;
};

// Addresses that nothing else in the process has. Without `backed` the CPU faults on them, as on
// device pointers; with it they are sparse private memory.
class AddressRange {
 public:
  AddressRange(size_t size, bool backed, size_t alignment = kPage, CUdeviceptr hint = 0);
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  ~AddressRange();

  CUdeviceptr base() const { return base_; }
  size_t size() const { return size_; }

  // Lets the CPU use `memory` at `address`, with mmap's `protection`; PROT_NONE undoes that.
  void ExposeToCpu(CUdeviceptr address, const Memory& memory, int protection) const;

 private:
  CUdeviceptr base_ = 0;
  size_t size_;
  bool mapped_ = true;
};

// Memory with an address, which cuMemAlloc hands out in pieces.
class Block {
 public:
  static constexpr size_t kAlignment = 512;

  Block(int gpu, size_t size);

  CUdeviceptr base() const { return range_.base(); }
  const std::shared_ptr<Memory>& memory() const { return memory_; }

  // Returns an offset, or nullopt if no gap fits. Sizes are multiples of kAlignment.
  std::optional<size_t> Take(size_t size);
  void Give(size_t offset, size_t size);

 private:
  const std::shared_ptr<Memory> memory_;
  const AddressRange range_;
  std::map<size_t, size_t> gaps_;  // Offset to size.
};

}  // namespace gpuslice::sim::cuda
