#include "client/lib/arguments.h"

namespace gpuslice::lib {
namespace {

constexpr size_t kMaxStructSize = 4096;  // Anything larger was left uninitialised.

}  // namespace

Status CheckSize(size_t size, const char* what) {
  if (size == 0) return Invalid(what, " is 0");
  if (size > static_cast<size_t>(kMaxBytes)) return Invalid(what, " of ", size, " is too large");
  return {};
}

Status CheckLocation(gpuslice_location location, int numa_node) {
  if (location < GPUSLICE_LOCATION_NONE || location > GPUSLICE_LOCATION_HOST_NUMA) {
    return Invalid(location, " is not a location");
  }
  if (numa_node < 0) return Invalid("there is no NUMA node ", numa_node);
  if (numa_node != 0 && location != GPUSLICE_LOCATION_HOST_NUMA) {
    return Invalid("NUMA node ", numa_node, " is given, but the location is not host NUMA");
  }
  return {};
}

std::string Name(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) return Concat("GPU ", location.id);
  if (location.type == CU_MEM_LOCATION_TYPE_HOST) return "the host";
  return Concat("host NUMA node ", location.id);
}

Status ToFlags(gpuslice_access access, CUmemAccess_flags most, CUmemAccess_flags& flags) {
  switch (access) {
    case GPUSLICE_ACCESS_DEFAULT:
      flags = most;
      break;
    case GPUSLICE_ACCESS_NONE:
      flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
      break;
    case GPUSLICE_ACCESS_READ:
      flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
      break;
    case GPUSLICE_ACCESS_READ_WRITE:
      flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
      break;
    default:
      return Invalid(access, " is not a kind of access");
  }
  if (flags <= most) return {};
  return Failure(GPUSLICE_NOT_PERMITTED, "the buffer is read-only, so a peer can't write to it");
}

gpuslice_access ToAccess(CUmemAccess_flags flags) {
  if (flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) return GPUSLICE_ACCESS_READ_WRITE;
  return flags == CU_MEM_ACCESS_FLAGS_PROT_READ ? GPUSLICE_ACCESS_READ : GPUSLICE_ACCESS_NONE;
}

Status CheckStructSize(size_t struct_size, size_t first_size) {
  if (struct_size >= first_size && struct_size <= kMaxStructSize) return {};
  return Invalid("struct_size is ", struct_size, "; set it to the sizeof of the struct");
}

}  // namespace gpuslice::lib
