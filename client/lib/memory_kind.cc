#include "client/lib/memory_kind.h"

#include <algorithm>

#include "client/lib/arguments.h"

namespace gpuslice::lib {
namespace {

constexpr uint32_t kKnownFlags = GPUSLICE_BUFFER_RECOMMENDED_GRANULARITY | GPUSLICE_BUFFER_RDMA;

Status ChooseLocation(const Runtime& runtime, CUdevice device,
                      const gpuslice_buffer_options& options, CUmemLocation& location) {
  if (options.location == GPUSLICE_LOCATION_NONE || options.location == GPUSLICE_LOCATION_DEVICE) {
    location = OnDevice(device);
    return runtime.Require(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                           "virtual memory management");
  }
  int node = options.numa_node;
  if (options.location == GPUSLICE_LOCATION_HOST) {
    int supported = 0;
    GPUSLICE_TRY(runtime.GetAttribute(
        device, CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, supported));
    if (supported != 0 && options.handle_type == GPUSLICE_HANDLE_NONE) {
      location = {CU_MEM_LOCATION_TYPE_HOST, 0};
      return {};
    }
    // Memory of no particular node needs R580 and can't be exported, so take the GPU's own node.
    GPUSLICE_TRY(runtime.GetAttribute(device, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, node));
  }
  location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, std::max(node, 0)};
  return {};
}

Status ChooseHandleType(const Runtime& runtime, CUdevice device, gpuslice_handle_type type,
                        CUmemAllocationProp& properties) {
  switch (type) {
    case GPUSLICE_HANDLE_NONE:
      return {};
    case GPUSLICE_HANDLE_POSIX_FD:
      properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
      return runtime.Require(
          device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, "POSIX fds");
    case GPUSLICE_HANDLE_FABRIC:
      properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_FABRIC;
      if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
        GPUSLICE_TRY(runtime.Require(device, CU_DEVICE_ATTRIBUTE_HOST_NUMA_MULTINODE_IPC_SUPPORTED,
                                     "fabric handles for host memory"));
      }
      return runtime.Require(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
                             "fabric handles");
    default:
      return Invalid(type, " is not a handle type");
  }
}

Status Check(const Runtime& runtime, CUresult result, const CUmemAllocationProp& properties,
             const std::string& action) {
  if (result == CUDA_ERROR_NOT_PERMITTED &&
      properties.requestedHandleTypes == CU_MEM_HANDLE_TYPE_FABRIC) {
    return Failure(GPUSLICE_NOT_PERMITTED,
                   "fabric handles need an IMEX channel, and this process can open none in "
                   "/dev/nvidia-caps-imex-channels");
  }
  return runtime.Check(result, action, " on ", Name(properties.location));
}

}  // namespace

Status MemoryKind::Choose(const Runtime& runtime, CUdevice device,
                          const gpuslice_buffer_options& options, MemoryKind& kind) {
  if ((options.flags & ~kKnownFlags) != 0) {
    return Invalid("unknown buffer flags ", options.flags & ~kKnownFlags);
  }
  GPUSLICE_TRY(runtime.CheckDevice(device));
  GPUSLICE_TRY(CheckLocation(options.location, options.numa_node));
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED};
  GPUSLICE_TRY(ChooseLocation(runtime, device, options, properties.location));
  GPUSLICE_TRY(ChooseHandleType(runtime, device, options.handle_type, properties));
  if ((options.flags & GPUSLICE_BUFFER_RDMA) != 0) {
    if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
      return Invalid("the RDMA flag is for device memory only");
    }
    GPUSLICE_TRY(runtime.Require(
        device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, "GPUDirect RDMA"));
    properties.allocFlags.gpuDirectRDMACapable = 1;
  }

  const auto which = (options.flags & GPUSLICE_BUFFER_RECOMMENDED_GRANULARITY) != 0
                         ? CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
                         : CU_MEM_ALLOC_GRANULARITY_MINIMUM;
  size_t granularity = 0;
  const CUresult result = runtime.cuMemGetAllocationGranularity(&granularity, &properties, which);
  GPUSLICE_TRY(Check(runtime, result, properties, "use memory"));
  kind = {properties, options.handle_type, static_cast<Bytes>(granularity)};
  return {};
}

Status MemoryKind::Create(const Runtime& runtime, Bytes size, MemHandle& memory) const {
  const CUresult result = memory.Create(runtime, size, properties);
  return Check(runtime, result, properties, Concat("allocate ", size, " bytes"));
}

}  // namespace gpuslice::lib
