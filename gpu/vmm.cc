#include "gpu/vmm.h"

#include <fcntl.h>

#include <vector>

namespace gpuslice {

MemHandle& MemHandle::operator=(MemHandle&& other) noexcept {
  if (this != &other) {
    Reset();
    driver_ = std::exchange(other.driver_, nullptr);
    handle_ = other.handle_;
  }
  return *this;
}

CUresult MemHandle::Create(const Driver& driver, Bytes size,
                           const CUmemAllocationProp& properties) {
  Reset();
  const CUresult result = driver.cuMemCreate(&handle_, size, &properties, 0);
  if (result == CUDA_SUCCESS) driver_ = &driver;
  return result;
}

CUresult MemHandle::Import(const Driver& driver, int fd) {
  Reset();
  const CUresult result = driver.cuMemImportFromShareableHandle(
      &handle_, reinterpret_cast<void*>(static_cast<intptr_t>(fd)),
      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  if (result == CUDA_SUCCESS) driver_ = &driver;
  return result;
}

CUresult MemHandle::Export(UniqueFd& fd) const {
  int exported = -1;
  const CUresult result = driver_->cuMemExportToShareableHandle(
      &exported, handle_, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  if (result != CUDA_SUCCESS) return result;
  fcntl(exported, F_SETFD, FD_CLOEXEC);
  fd.Reset(exported);
  return CUDA_SUCCESS;
}

void MemHandle::Reset() {
  if (driver_ != nullptr) std::exchange(driver_, nullptr)->cuMemRelease(handle_);
}

CUresult FreeAddresses(const Driver& driver, CUdeviceptr address, Bytes size) {
  return driver.cuMemAddressFree(address, size);
}

CUresult Unmap(const Driver& driver, CUdeviceptr address, Bytes size) {
  return driver.cuMemUnmap(address, size);
}

CUresult Reservation::Reserve(const Driver& driver, Bytes size, Bytes alignment, CUdeviceptr hint) {
  Reset();
  CUdeviceptr address = 0;
  const CUresult result = driver.cuMemAddressReserve(&address, size, alignment, hint, 0);
  if (result == CUDA_SUCCESS) Adopt(&driver, address, size);
  return result;
}

CUresult Mapping::Map(const Driver& driver, CUdeviceptr address, Bytes size,
                      const MemHandle& memory) {
  Reset();
  const CUresult result = driver.cuMemMap(address, size, 0, memory.get(), 0);
  if (result == CUDA_SUCCESS) Adopt(&driver, address, size);
  return result;
}

CUresult SetAccess(const Driver& driver, CUdeviceptr address, Bytes size,
                   std::span<const CUdevice> devices, CUmemAccess_flags flags) {
  std::vector<CUmemAccessDesc> access;
  access.reserve(devices.size());
  for (CUdevice device : devices) access.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags});
  return driver.cuMemSetAccess(address, size, access.data(), access.size());
}

}  // namespace gpuslice
