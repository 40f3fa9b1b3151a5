// Virtual memory management. None of it needs a context.

#include <sys/mman.h>

#include <cstring>
#include <span>

#include "sim/cuda/envelope.h"
#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

using Handle = CUmemGenericAllocationHandle;

constexpr int kNumaNodes = 2;
constexpr auto kPosix = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr auto kFabric = CU_MEM_HANDLE_TYPE_FABRIC;

// The contents of a CUmemFabricHandle. It doesn't keep the memory alive.
struct FabricToken {
  uint64_t magic;
  uint64_t serial;
  uint32_t index;
  int32_t channel;
};
static_assert(sizeof(FabricToken) <= sizeof(CUmemFabricHandle));

void RequireVmm() { Require(Self().spec().vmm, CUDA_ERROR_NOT_SUPPORTED); }

int RequireChannel() {
  if (const std::optional<int> channel = Self().machine.ImexChannel()) return *channel;
  throw Error{CUDA_ERROR_NOT_PERMITTED};
}

bool IsHost(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_HOST ||
         (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location.id >= 0 &&
          location.id < kNumaNodes);
}

MemoryTraits TraitsOf(const CUmemAllocationProp& properties) {
  const CUmemLocation& location = properties.location;
  const MemoryTraits traits{
      .gpu = location.type == CU_MEM_LOCATION_TYPE_DEVICE ? WorkingDevice(location.id).gpu : kNoGpu,
      .location_type = location.type,
      .location_id = location.id,
      .handle_types = properties.requestedHandleTypes,
      .rdma = properties.allocFlags.gpuDirectRDMACapable != 0};
  Require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED);
  Require(traits.gpu != kNoGpu || IsHost(location));
  Require((traits.handle_types & ~(kPosix | kFabric)) == 0);
  Require(location.type != CU_MEM_LOCATION_TYPE_HOST || traits.handle_types == 0);
  Require(!traits.rdma || (traits.gpu != kNoGpu && Self().spec().rdma));
  if ((traits.handle_types & kFabric) != 0) RequireChannel();
  return traits;
}

// The device that has the memory, or 0 for the host.
CUdevice DeviceOf(const Memory& memory) {
  if (memory.traits().gpu == kNoGpu) return 0;
  if (const std::optional<CUdevice> device = DeviceOfGpu(memory.traits().gpu)) return *device;
  throw Error{CUDA_ERROR_INVALID_DEVICE};
}

Handle AddHandle(std::shared_ptr<Memory> memory) {
  const auto handle = NewHandle<Handle>();
  Self().handles[handle].memory = std::move(memory);
  return handle;
}

MemoryId IdentifyShared(void* shared, CUmemAllocationHandleType type) {
  if (type == kPosix) {
    const auto fd = static_cast<int>(reinterpret_cast<intptr_t>(shared));
    const UniqueFd enveloped = PeekInto(fd);
    const auto id = Self().memory.Identify(enveloped.valid() ? enveloped.get() : fd);
    if (!id) throw Error{CUDA_ERROR_INVALID_VALUE};
    return *id;
  }
  Require(type == kFabric && shared != nullptr);
  const int channel = RequireChannel();
  FabricToken token{};
  std::memcpy(&token, shared, sizeof token);
  Require(token.magic == kStateMagic);
  Require(token.channel == channel, CUDA_ERROR_NOT_PERMITTED);
  return {token.index, token.serial};
}

bool HasRegionIn(CUdeviceptr start, size_t size) {
  const auto next = Self().regions.lower_bound(start);
  return FindRegion(start) != nullptr ||
         (next != Self().regions.end() && next->first - start < size);
}

// The whole mappings that exactly cover the range.
std::vector<Region*> MappingsIn(CUdeviceptr start, size_t size) {
  Require(size > 0);
  std::vector<Region*> mappings;
  for (size_t done = 0; done < size; done += mappings.back()->size) {
    Region& region = RegionAt(start + done);
    Require(region.kind == Region::Kind::kMapping && region.size <= size - done);
    mappings.push_back(&region);
  }
  return mappings;
}

void CheckGrant(const Region& mapping, const CUmemAccessDesc& grant) {
  const bool on_host = mapping.memory->traits().gpu == kNoGpu;
  Require(IsValid(grant.flags));
  if (grant.location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    Require(IsHost(grant.location));
    Require(on_host, CUDA_ERROR_NOT_SUPPORTED);
    return;
  }
  Require(CanReach(grant.location.id, mapping.device) || on_host ||
              grant.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE,
          CUDA_ERROR_INVALID_DEVICE);
}

void SetCpuRights(Region& mapping, CUmemAccess_flags flags) {
  static_assert(CU_MEM_ACCESS_FLAGS_PROT_READ == PROT_READ &&
                CU_MEM_ACCESS_FLAGS_PROT_READWRITE == (PROT_READ | PROT_WRITE));
  if (flags == mapping.cpu_rights) return;
  FindReservation(mapping.base)->ExposeToCpu(mapping.base, *mapping.memory, flags);
  mapping.cpu_rights = flags;
}

}  // namespace

void MemGetGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                       CUmemAllocationGranularity_flags option) {
  RequireVmm();
  Require(properties != nullptr && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  Deref(granularity) = kPage;
}

void MemCreate(Handle* handle, size_t size, const CUmemAllocationProp* properties,
               unsigned long long flags) {
  RequireVmm();
  Require(handle != nullptr && size > 0 && size % kPage == 0 && flags == 0);
  const MemoryTraits traits = TraitsOf(Deref(properties));
  Require(size <= kMaxBytes, CUDA_ERROR_OUT_OF_MEMORY);
  *handle = AddHandle(Memory::Create(traits, size));
}

void MemRelease(Handle handle) {
  if (--Lookup(Self().handles, handle).references == 0) Self().handles.erase(handle);
}

void MemRetainHandle(Handle* handle, void* address) {
  const Region& region = Deref(FindRegion(AsAddress(address)));
  Require(region.kind == Region::Kind::kMapping);
  Deref(handle) = region.handle;
  ++Self()
        .handles.try_emplace(region.handle, MemoryHandle{region.memory, 0})
        .first->second.references;
}

void MemGetProperties(CUmemAllocationProp* properties, Handle handle) {
  const Memory& memory = *Lookup(Self().handles, handle).memory;
  const MemoryTraits& traits = memory.traits();
  Deref(properties) = {};
  properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties->location.type = static_cast<CUmemLocationType>(traits.location_type);
  properties->location.id = traits.gpu == kNoGpu ? traits.location_id : DeviceOf(memory);
  if (memory.imported()) return;
  properties->requestedHandleTypes = static_cast<CUmemAllocationHandleType>(traits.handle_types);
  properties->allocFlags.gpuDirectRDMACapable = traits.rdma;
}

void MemExport(void* shared, Handle handle, CUmemAllocationHandleType type,
               unsigned long long flags) {
  const Memory& memory = *Lookup(Self().handles, handle).memory;
  Require(shared != nullptr && flags == 0 && (type == kPosix || type == kFabric));
  Require(!memory.imported() && (memory.traits().handle_types & type) != 0);
  if (type == kPosix) {
    std::optional<Hold> hold = Self().memory.Reopen(memory.id(), std::nullopt);
    if (!hold) throw Error{CUDA_ERROR_OPERATING_SYSTEM};
    // Linux limits the fds in sockets. The agent's chunks need no polling, and it has no context.
    UniqueFd fd = Self().contexts.empty() ? std::move(hold->fd) : Envelop(hold->fd);
    Require(fd.valid(), CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(shared) = fd.Release();
  } else {
    const FabricToken token{kStateMagic, memory.id().serial, memory.id().index, RequireChannel()};
    std::memset(shared, 0, sizeof(CUmemFabricHandle));
    std::memcpy(shared, &token, sizeof token);
  }
}

void MemImport(Handle* handle, void* shared, CUmemAllocationHandleType type) {
  RequireVmm();
  Require(handle != nullptr);
  std::shared_ptr<Memory> memory = Memory::Import(IdentifyShared(shared, type));
  Require(memory != nullptr);
  if (memory->traits().gpu != kNoGpu) WorkingDevice(DeviceOf(*memory));
  *handle = AddHandle(std::move(memory));
}

void MemAddressReserve(CUdeviceptr* pointer, size_t size, size_t alignment, CUdeviceptr hint,
                       unsigned long long flags) {
  RequireVmm();
  Require(pointer != nullptr && size > 0 && size % kPage == 0 && hint % kPage == 0 && flags == 0);
  Require((alignment & (alignment - 1)) == 0);
  auto range =
      std::make_unique<AddressRange>(size, false, std::max<size_t>(alignment, kPage), hint);
  *pointer = range->base();
  Self().reservations[*pointer] = std::move(range);
}

void MemAddressFree(CUdeviceptr pointer, size_t size) {
  Require(Lookup(Self().reservations, pointer)->size() == size && !HasRegionIn(pointer, size));
  Self().reservations.erase(pointer);
}

void MemMap(CUdeviceptr pointer, size_t size, size_t offset, Handle handle,
            unsigned long long flags) {
  const std::shared_ptr<Memory>& memory = Lookup(Self().handles, handle).memory;
  Require(size > 0 && size % kPage == 0 && pointer % kPage == 0 && flags == 0);
  Require(offset == 0 && size == memory->size(), CUDA_ERROR_NOT_SUPPORTED);
  // A mapping may span reservations that adjoin.
  for (CUdeviceptr at = pointer; at < pointer + size;) {
    const AddressRange& reservation = Deref(FindReservation(at));
    at = reservation.base() + reservation.size();
  }
  Require(pointer + size > pointer && !HasRegionIn(pointer, size));
  AddRegion({.kind = Region::Kind::kMapping,
             .base = pointer,
             .size = size,
             .device = DeviceOf(*memory),
             .memory = memory,
             .handle = handle});
}

void MemUnmap(CUdeviceptr pointer, size_t size) {
  for (Region* mapping : MappingsIn(pointer, size)) {
    SetCpuRights(*mapping, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    Self().regions.erase(CUdeviceptr{mapping->base});
  }
}

void MemSetAccess(CUdeviceptr pointer, size_t size, const CUmemAccessDesc* grants, size_t count) {
  Require(grants != nullptr && count > 0);
  const std::vector<Region*> mappings = MappingsIn(pointer, size);
  for (const Region* mapping : mappings) {
    for (const CUmemAccessDesc& grant : std::span(grants, count)) CheckGrant(*mapping, grant);
  }
  for (Region* mapping : mappings) {
    for (const CUmemAccessDesc& grant : std::span(grants, count)) {
      if (grant.location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
        mapping->rights[grant.location.id] = grant.flags;
      } else {
        SetCpuRights(*mapping, grant.flags);
      }
    }
  }
}

void MemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr pointer) {
  const Region& region = Deref(FindRegion(pointer));
  if (Deref(location).type == CU_MEM_LOCATION_TYPE_DEVICE) {
    GetDevice(location->id);
    Deref(flags) = region.rights[location->id];
  } else {
    Require(IsHost(*location));
    Deref(flags) = region.cpu_rights;
  }
}

// There are no multicast objects to bind to.
void MulticastBindMem(Handle, size_t, Handle, size_t, size_t, unsigned long long) {
  throw Error{CUDA_ERROR_NOT_SUPPORTED};
}

void MulticastBindAddr(Handle, size_t, CUdeviceptr, size_t, unsigned long long) {
  throw Error{CUDA_ERROR_NOT_SUPPORTED};
}

}  // namespace gpuslice::sim::cuda
