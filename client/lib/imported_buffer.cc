#include "client/lib/imported_buffer.h"

#include <vector>

#include "client/lib/arguments.h"
#include "client/lib/mapped_buffer.h"
#include "client/lib/region.h"

namespace gpuslice::lib {
namespace {

// Owns the driver's handles for a list of chunks, of either type.
class Handles {
 public:
  explicit Handles(const Runtime& runtime) : runtime_(runtime) {}
  Handles(Handles&&) noexcept = default;
  ~Handles() {
    for (const auto handle : handles_) runtime_.cuMemRelease(handle);
  }

  Status Import(std::span<const gpuslice_chunk> chunks) {
    handles_.reserve(chunks.size());
    for (gpuslice_chunk chunk : chunks) {
      const bool fabric = chunk.handle_type == GPUSLICE_HANDLE_FABRIC;
      CUmemGenericAllocationHandle handle = 0;
      const CUresult result = runtime_.cuMemImportFromShareableHandle(
          &handle, fabric ? chunk.fabric : ToPointer(chunk.fd),
          fabric ? CU_MEM_HANDLE_TYPE_FABRIC : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
      if (fabric && result == CUDA_ERROR_NOT_PERMITTED) {
        return Failure(GPUSLICE_NOT_PERMITTED, "can't import chunk ", handles_.size(),
                       ": this process doesn't have the exporter's IMEX channel");
      }
      GPUSLICE_TRY(runtime_.Check(result, "import chunk ", handles_.size()));
      handles_.push_back(handle);
    }
    return {};
  }

  CUmemGenericAllocationHandle operator[](size_t index) const { return handles_[index]; }

 private:
  const Runtime& runtime_;
  std::vector<CUmemGenericAllocationHandle> handles_;
};

class ImportedBuffer final : public MappedBuffer {
 public:
  ImportedBuffer(const Runtime& runtime, const AccessSet::Owner& owner, Handles handles,
                 size_t size)
      : MappedBuffer(runtime, AccessSet(runtime, owner)),
        handles_(std::move(handles)),
        region_(runtime),
        size_(size) {}

  Status Map(std::span<const gpuslice_chunk> chunks, Bytes total) {
    GPUSLICE_TRY(access_.CheckReach(access_.owner().device));
    GPUSLICE_TRY(region_.Reserve(total));
    for (size_t i = 0; i < chunks.size(); ++i) {
      GPUSLICE_TRY(region_.Append(handles_[i], chunks[i].size));
    }
    return access_.Cover(region_.address(), total);
  }

  gpuslice_buffer_info Info() const override {
    return Describe(region_.address(), size_, region_.mapped());
  }

 private:
  const Handles handles_;
  Region region_;
  const size_t size_;
};

Status CheckChunks(std::span<const gpuslice_chunk> chunks, size_t& total) {
  total = 0;
  for (const gpuslice_chunk& chunk : chunks) {
    if (chunk.handle_type != GPUSLICE_HANDLE_POSIX_FD &&
        chunk.handle_type != GPUSLICE_HANDLE_FABRIC) {
      return Invalid("a chunk has handle type ", chunk.handle_type, ", not POSIX fd or fabric");
    }
    GPUSLICE_TRY(CheckSize(chunk.size, "a chunk's size"));
    total += chunk.size;
    GPUSLICE_TRY(CheckSize(total, "the chunks' total"));
  }
  return {};
}

}  // namespace

Status Import(const Runtime& runtime, CUdevice device, size_t size,
              std::span<const gpuslice_chunk> chunks, gpuslice_access access,
              std::unique_ptr<Buffer>& buffer) {
  GPUSLICE_TRY(runtime.CheckDevice(device));
  GPUSLICE_TRY(CheckSize(size, "the size"));
  size_t total = 0;
  GPUSLICE_TRY(CheckChunks(chunks, total));
  if (size > total) return Invalid("the size is ", size, ", but the chunks hold ", total, " bytes");
  AccessSet::Owner owner{.device = device};
  GPUSLICE_TRY(ToFlags(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, owner.access));
  if (access == GPUSLICE_ACCESS_NONE) return Invalid("an import needs read or read-write access");
  owner.most_for_peers = owner.access;

  Handles handles(runtime);
  GPUSLICE_TRY(handles.Import(chunks));
  CUmemAllocationProp properties{};
  GPUSLICE_TRY(
      runtime.Check(runtime.cuMemGetAllocationPropertiesFromHandle(&properties, handles[0]),
                    "find where the imported memory is"));
  owner.memory = properties.location;

  auto imported = std::make_unique<ImportedBuffer>(runtime, owner, std::move(handles), size);
  GPUSLICE_TRY(imported->Map(chunks, total));
  buffer = std::move(imported);
  return {};
}

}  // namespace gpuslice::lib
