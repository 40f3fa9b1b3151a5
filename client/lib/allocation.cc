#include "client/lib/allocation.h"

#include "client/lib/arguments.h"
#include "client/lib/context.h"

namespace gpuslice::lib {
namespace {

enum class Kind : uint8_t { kDevice, kPinned, kManaged };

class Allocation final : public Buffer {
 public:
  Allocation(const Runtime& runtime, Kind kind, CUdevice device, size_t size)
      : runtime_(runtime), kind_(kind), device_(device), size_(size), context_(runtime) {}

  ~Allocation() override {
    if (address_ == 0) return;
    context_.Run([this] {
      return kind_ == Kind::kPinned ? runtime_.cuMemFreeHost(ToPointer(address_))
                                    : runtime_.cuMemFree_v2(address_);
    });
  }

  Status Allocate() {
    GPUSLICE_TRY(CheckSize(size_, "the size"));
    GPUSLICE_TRY(context_.Acquire(device_));
    CUdeviceptr address = 0;
    const CUresult result = context_.Run([&] {
      if (kind_ == Kind::kDevice) return runtime_.cuMemAlloc_v2(&address, size_);
      if (kind_ == Kind::kManaged) {
        return runtime_.cuMemAllocManaged(&address, size_, CU_MEM_ATTACH_GLOBAL);
      }
      void* data = nullptr;
      const CUresult pinned = runtime_.cuMemHostAlloc(
          &data, size_, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
      address = ToAddress(data);
      return pinned;
    });
    constexpr const char* kNames[] = {"device", "pinned", "managed"};
    GPUSLICE_TRY(runtime_.Check(result, "allocate ", size_, " bytes of ",
                                kNames[static_cast<int>(kind_)], " memory for GPU ", device_));
    address_ = address;
    if (kind_ == Kind::kDevice) location_ = GPUSLICE_LOCATION_DEVICE;
    if (kind_ == Kind::kPinned) location_ = GPUSLICE_LOCATION_HOST;
    return {};
  }

  // For managed memory. `location` is not NONE.
  Status Prefer(gpuslice_location location, int numa_node) {
    constexpr CUmem_advise kAdvice = CU_MEM_ADVISE_SET_PREFERRED_LOCATION;
    CUmemLocation place = OnDevice(device_);
    if (location == GPUSLICE_LOCATION_HOST) place = {CU_MEM_LOCATION_TYPE_HOST, 0};
    if (location == GPUSLICE_LOCATION_HOST_NUMA) {
      if (runtime_.advise_location == nullptr) {
        return Failure(GPUSLICE_NOT_SUPPORTED, "preferring a NUMA node needs driver R535 or later");
      }
      place = {CU_MEM_LOCATION_TYPE_HOST_NUMA, numa_node};
    }
    const CUresult result = context_.Run([&] {
      if (runtime_.advise_location != nullptr) {
        return runtime_.advise_location(address_, size_, kAdvice, place);
      }
      return runtime_.advise_device(address_, size_, kAdvice,
                                    location == GPUSLICE_LOCATION_HOST ? CU_DEVICE_CPU : device_);
    });
    GPUSLICE_TRY(runtime_.Check(result, "prefer ", Name(place), " for managed memory"));
    location_ = location;
    return {};
  }

  gpuslice_buffer_info Info() const override {
    return {.data = ToPointer(address_),
            .size = size_,
            .mapped_size = size_,
            .reserved_size = size_,
            .fallback_reason = "",
            .device = device_,
            .location = location_,
            .access = GPUSLICE_ACCESS_READ_WRITE};
  }

  Status Wait() const override {
    Status own = context_.Wait();
    Status others = Context::WaitForAll(runtime_, {&device_, 1});
    return own.ok() ? others : own;
  }

 private:
  const Runtime& runtime_;
  const Kind kind_;
  const CUdevice device_;
  const size_t size_;
  Context context_;
  CUdeviceptr address_ = 0;
  gpuslice_location location_ = GPUSLICE_LOCATION_NONE;
};

Status Alloc(const Runtime& runtime, Kind kind, CUdevice device, size_t size,
             std::unique_ptr<Buffer>& buffer) {
  auto allocation = std::make_unique<Allocation>(runtime, kind, device, size);
  GPUSLICE_TRY(allocation->Allocate());
  buffer = std::move(allocation);
  return {};
}

}  // namespace

Status AllocDevice(const Runtime& runtime, CUdevice device, size_t size,
                   std::unique_ptr<Buffer>& buffer) {
  return Alloc(runtime, Kind::kDevice, device, size, buffer);
}

Status AllocPinned(const Runtime& runtime, CUdevice device, size_t size,
                   std::unique_ptr<Buffer>& buffer) {
  return Alloc(runtime, Kind::kPinned, device, size, buffer);
}

Status AllocManaged(const Runtime& runtime, CUdevice device, size_t size,
                    gpuslice_location preferred, int numa_node, std::unique_ptr<Buffer>& buffer) {
  GPUSLICE_TRY(runtime.CheckDevice(device));
  GPUSLICE_TRY(CheckLocation(preferred, numa_node));
  GPUSLICE_TRY(runtime.Require(device, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, "managed memory"));
  int concurrent = 0;
  GPUSLICE_TRY(
      runtime.GetAttribute(device, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, concurrent));

  auto allocation = std::make_unique<Allocation>(runtime, Kind::kManaged, device, size);
  GPUSLICE_TRY(allocation->Allocate());
  if (concurrent == 0) {
    runtime.no_concurrent_access.Give(
        Concat("GPU ", device,
               " lacks concurrent managed access: the CPU must not touch managed memory while a "
               "kernel runs, and preferred locations are ignored"));
  } else if (preferred != GPUSLICE_LOCATION_NONE) {
    GPUSLICE_TRY(allocation->Prefer(preferred, numa_node));
  }
  buffer = std::move(allocation);
  return {};
}

}  // namespace gpuslice::lib
