// Arrays, which take memory but have no contents.

#include <algorithm>
#include <bit>

#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

constexpr size_t kMaxExtent = 1 << 17;
constexpr Bytes kTile = 64_KiB;

size_t ChannelSize(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      throw Error{CUDA_ERROR_INVALID_VALUE};
  }
}

Array MakeArray(const Context& context, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  const size_t extent = std::max({shape.Width, shape.Height, shape.Depth});
  Require(shape.Width > 0 && extent <= kMaxExtent);
  Require(shape.NumChannels == 1 || shape.NumChannels == 2 || shape.NumChannels == 4);
  CheckUnsafeCall();
  const bool layered = (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  Bytes size = 0;
  for (unsigned level = 0; level < std::clamp<unsigned>(levels, 1, std::bit_width(extent));
       ++level) {
    const auto shrunk = [](size_t length, unsigned by) {
      return std::max<size_t>(length >> by, 1);
    };
    size += shrunk(shape.Width, level) * shrunk(shape.Height, level) *
            shrunk(shape.Depth, layered ? 0 : level) * shape.NumChannels *
            ChannelSize(shape.Format);
  }
  Array array{Charge(WorkingDevice(context.device).account), RoundUp(size, kTile),
              (shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING) != 0};
  if (!array.deferred && (shape.Flags & CUDA_ARRAY3D_SPARSE) == 0) {
    array.charge.Resize(RoundUp(size, kPage));
  }
  return array;
}

template <typename Handle>
using ArraysOf = std::map<Handle, Array> Context::*;

template <typename Handle>
void Create(ArraysOf<Handle> arrays, Handle* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape,
            unsigned levels) {
  Context& context = CurrentContext();
  Require(handle != nullptr);
  *handle = (context.*arrays)
                .emplace(NewHandle<Handle>(), MakeArray(context, Deref(shape), levels))
                .first->first;
}

// The table, of any context, that has `handle`.
template <typename Handle>
std::map<Handle, Array>& Owner(ArraysOf<Handle> arrays, Handle handle) {
  for (auto& [key, context] : Self().contexts) {
    if ((context.*arrays).contains(handle)) return context.*arrays;
  }
  throw Error{CUDA_ERROR_INVALID_HANDLE};
}

void Describe(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, const Array& array, CUdevice device) {
  GetDevice(device);
  Require(array.deferred);
  Deref(requirements) = {.size = static_cast<size_t>(array.size), .alignment = kTile};
}

}  // namespace

void Array3DCreate(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  Create(&Context::arrays, array, shape, 1);
}

void ArrayCreate(CUarray* array, const CUDA_ARRAY_DESCRIPTOR* shape) {
  const CUDA_ARRAY_DESCRIPTOR& flat = Deref(shape);
  const CUDA_ARRAY3D_DESCRIPTOR full{flat.Width, flat.Height, 0, flat.Format, flat.NumChannels, 0};
  Array3DCreate(array, &full);
}

void ArrayDestroy(CUarray array) { Owner(&Context::arrays, array).erase(array); }

void ArrayGetRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, CUarray array,
                          CUdevice device) {
  Describe(requirements, Owner(&Context::arrays, array).at(array), device);
}

void MipmapCreate(CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  Create(&Context::mipmaps, array, shape, levels);
}

void MipmapDestroy(CUmipmappedArray array) { Owner(&Context::mipmaps, array).erase(array); }

void MipmapGetRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, CUmipmappedArray array,
                           CUdevice device) {
  Describe(requirements, Owner(&Context::mipmaps, array).at(array), device);
}

}  // namespace gpuslice::sim::cuda
