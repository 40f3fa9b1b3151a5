#include "client/lib/mapped_buffer.h"

#include "client/lib/arguments.h"

namespace gpuslice::lib {
namespace {

gpuslice_location ToLocation(CUmemLocationType type) {
  if (type == CU_MEM_LOCATION_TYPE_DEVICE) return GPUSLICE_LOCATION_DEVICE;
  return type == CU_MEM_LOCATION_TYPE_HOST ? GPUSLICE_LOCATION_HOST : GPUSLICE_LOCATION_HOST_NUMA;
}

}  // namespace

Status MappedBuffer::UpdatePeers(const PeerUpdate& update) {
  const gpuslice_buffer_info info = Info();
  return access_.Update(update, [&](std::span<const CUmemAccessDesc> changes) {
    return runtime_.cuMemSetAccess(ToAddress(info.data), info.mapped_size, changes.data(),
                                   changes.size());
  });
}

Status MappedBuffer::GetAccess(CUdevice device, gpuslice_access& access) const {
  GPUSLICE_TRY(runtime_.CheckDevice(device));
  const CUmemLocation location = OnDevice(device);
  unsigned long long flags = 0;
  GPUSLICE_TRY(runtime_.Check(runtime_.cuMemGetAccess(&flags, &location, ToAddress(Info().data)),
                              "read the access of GPU ", device));
  access = ToAccess(static_cast<CUmemAccess_flags>(flags));
  return {};
}

gpuslice_buffer_info MappedBuffer::Describe(CUdeviceptr address, size_t size,
                                            size_t mapped_size) const {
  const AccessSet::Owner& owner = access_.owner();
  return {.data = ToPointer(address),
          .size = size,
          .mapped_size = mapped_size,
          .reserved_size = mapped_size,
          .fallback_reason = "",
          .device = owner.device,
          .location = ToLocation(owner.memory.type),
          .access = ToAccess(owner.access)};
}

}  // namespace gpuslice::lib
