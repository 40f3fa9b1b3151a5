#include "client/lib/growable_buffer.h"

#include <bit>
#include <vector>

#include "client/lib/arguments.h"
#include "client/lib/mapped_buffer.h"
#include "client/lib/memory_kind.h"
#include "client/lib/region.h"

namespace gpuslice::lib {
namespace {

// A list of chunks, mapped in order in one region. A growth adds one chunk; handles are kept, so
// that a move can map them all again. Each operation changes the members only after its last step
// that can fail.
class GrowableBuffer final : public MappedBuffer {
 public:
  GrowableBuffer(const Runtime& runtime, AccessSet access, const MemoryKind& kind, Bytes alignment,
                 std::string fallback_reason)
      : MappedBuffer(runtime, std::move(access)),
        kind_(kind),
        alignment_(alignment),
        fallback_reason_(std::move(fallback_reason)),
        region_(runtime) {}

  Status Reserve(size_t size, CUdeviceptr hint) {
    return region_.Reserve(RoundUp(size, kind_.granularity), alignment_, hint);
  }

  gpuslice_buffer_info Info() const override {
    gpuslice_buffer_info info = Describe(region_.address(), size_, region_.mapped());
    info.reserved_size = region_.reserved();
    info.chunk_count = chunks_.size();
    info.fallback_reason = fallback_reason_.c_str();
    info.handle_type = kind_.handle_type;
    return info;
  }

  Status Grow(size_t size, bool allow_move) override {
    if (size <= size_) return {};
    GPUSLICE_TRY(CheckSize(size, "the size"));
    const Bytes needed = RoundUp(size, kind_.granularity);
    const bool moves = needed > region_.reserved();
    if (moves && !allow_move) {
      return Failure(GPUSLICE_WOULD_MOVE, "growing to ", size, " bytes passes the ",
                     region_.reserved(), " reserved; reserve more at creation, or allow a move");
    }
    if (needed > region_.mapped()) {
      if (chunks_.size() == chunks_.capacity()) chunks_.reserve(2 * chunks_.size() + 1);
      Chunk chunk{.size = needed - region_.mapped()};
      GPUSLICE_TRY(kind_.Create(runtime_, chunk.size, chunk.memory));
      GPUSLICE_TRY(moves ? Move(chunk) : Extend(chunk));
      chunks_.push_back(std::move(chunk));
    }
    size_ = size;
    return {};
  }

  Status Export(size_t index, gpuslice_chunk& chunk) const override {
    if (kind_.handle_type == GPUSLICE_HANDLE_NONE) {
      return Failure(GPUSLICE_NOT_SUPPORTED,
                     "the buffer can't be exported, since it was created without a handle type");
    }
    if (index >= chunks_.size()) {
      return Invalid("there is no chunk ", index, "; the buffer has ", chunks_.size());
    }
    const MemHandle& memory = chunks_[index].memory;
    gpuslice_chunk exported{.size = static_cast<uint64_t>(chunks_[index].size),
                            .handle_type = kind_.handle_type};
    static_assert(sizeof(exported.fabric) == sizeof(CUmemFabricHandle));
    UniqueFd fd;
    const CUresult result = kind_.handle_type == GPUSLICE_HANDLE_POSIX_FD
                                ? memory.Export(fd)
                                : runtime_.cuMemExportToShareableHandle(
                                      exported.fabric, memory.get(), CU_MEM_HANDLE_TYPE_FABRIC, 0);
    GPUSLICE_TRY(runtime_.Check(result, "export chunk ", index));
    exported.fd = fd.Release();
    chunk = exported;
    return {};
  }

 private:
  struct Chunk {
    MemHandle memory;
    Bytes size = 0;
  };

  Status Extend(const Chunk& added) {
    const Bytes end = region_.mapped();
    GPUSLICE_TRY(region_.Append(added.memory.get(), added.size));
    Status status = access_.Cover(region_.address() + end, added.size);
    if (!status.ok()) region_.Truncate(end);
    return status;
  }

  Status Move(const Chunk& added) {
    Region moved(runtime_);
    // Doubling keeps the cost of all moves linear in the number of growths.
    GPUSLICE_TRY(
        moved.Reserve(std::max(region_.mapped() + added.size, 2 * region_.reserved()), alignment_));
    for (const Chunk& chunk : chunks_) GPUSLICE_TRY(moved.Append(chunk.memory.get(), chunk.size));
    GPUSLICE_TRY(moved.Append(added.memory.get(), added.size));
    GPUSLICE_TRY(access_.Cover(moved.address(), moved.mapped()));
    GPUSLICE_TRY(Wait());
    GPUSLICE_TRY(runtime_.Check(region_.Truncate(0), "unmap the buffer's old addresses"));
    region_.Swap(moved);
    return {};
  }

  const MemoryKind kind_;
  const Bytes alignment_;
  const std::string fallback_reason_;
  std::vector<Chunk> chunks_;
  Region region_;
  size_t size_ = 0;
};

// The handle type in `options` is not AUTO.
Status Create(const Runtime& runtime, CUdevice device, size_t size,
              const gpuslice_buffer_options& options, const std::string& fallback_reason,
              std::unique_ptr<Buffer>& buffer) {
  MemoryKind kind;
  GPUSLICE_TRY(MemoryKind::Choose(runtime, device, options, kind));
  const Bytes alignment = std::max<Bytes>(options.alignment, kind.granularity);
  const CUdeviceptr hint = ToAddress(options.address_hint);
  if (hint % alignment != 0) return Invalid("the address hint is not a multiple of ", alignment);

  AccessSet::Owner owner{.device = device, .memory = kind.properties.location};
  GPUSLICE_TRY(ToFlags(options.access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, owner.access));
  AccessSet access(runtime, owner);
  // Nothing is mapped yet: the first growth tells the driver.
  GPUSLICE_TRY(
      access.Update({GPUSLICE_PEERS_ADD, {options.peers, options.peer_count}, options.peer_access},
                    [](std::span<const CUmemAccessDesc>) { return CUDA_SUCCESS; }));

  auto created = std::make_unique<GrowableBuffer>(runtime, std::move(access), kind, alignment,
                                                  fallback_reason);
  GPUSLICE_TRY(created->Reserve(std::max(size, options.reserve), hint));
  GPUSLICE_TRY(created->Grow(size, /*allow_move=*/false));
  buffer = std::move(created);
  return {};
}

}  // namespace

Status CreateGrowable(const Runtime& runtime, CUdevice device, size_t size,
                      const gpuslice_buffer_options& options, std::unique_ptr<Buffer>& buffer) {
  GPUSLICE_TRY(CheckSize(size, "the size"));
  if (options.reserve != 0) GPUSLICE_TRY(CheckSize(options.reserve, "the reserve"));
  if (options.alignment != 0) {
    GPUSLICE_TRY(CheckSize(options.alignment, "the alignment"));
    if (!std::has_single_bit(options.alignment)) {
      return Invalid("the alignment of ", options.alignment, " is not a power of two");
    }
  }
  if (options.peers == nullptr && options.peer_count != 0) return Invalid("peers is null");
  if (options.handle_type != GPUSLICE_HANDLE_AUTO) {
    return Create(runtime, device, size, options, "", buffer);
  }

  // A GPU claims to support fabric handles with or without a channel, so only trying tells.
  gpuslice_buffer_options attempt = options;
  attempt.handle_type = GPUSLICE_HANDLE_FABRIC;
  Status fabric = Create(runtime, device, size, attempt, "", buffer);
  if (fabric.code != GPUSLICE_NOT_PERMITTED && fabric.code != GPUSLICE_NOT_SUPPORTED) return fabric;
  attempt.handle_type = GPUSLICE_HANDLE_POSIX_FD;
  GPUSLICE_TRY(Create(runtime, device, size, attempt, fabric.message, buffer));
  runtime.no_fabric.Give("using POSIX fds: " + fabric.message);
  return {};
}

}  // namespace gpuslice::lib
