// Copies and memsets. With no kernels, these are how a test finds out what a device may touch.

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>

#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

constexpr auto kRead = CU_MEM_ACCESS_FLAGS_PROT_READ;
constexpr auto kWrite = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
constexpr size_t kBufferSize = 1_MiB;

enum class Side { kHost, kDevice, kEither };

// A stretch of bytes within one region, or within the program's own memory.
class Piece {
 public:
  Piece(Region* region, CUdeviceptr address, size_t size)
      : region_(region), address_(address), size_(size) {}

  size_t size() const { return size_; }
  bool in_file() const { return region_ != nullptr && region_->memory != nullptr; }
  char* data() const { return static_cast<char*>(AsPointer(address_)); }
  Piece Slice(size_t start, size_t size) const { return {region_, address_ + start, size}; }

  void Read(char* to) const {
    if (in_file()) {
      Transfer(O_RDONLY, pread, to);
    } else {
      std::memmove(to, data(), size_);
    }
  }

  void Write(const char* from) const {
    if (in_file()) {
      Transfer(O_WRONLY, pwrite, from);
    } else {
      std::memmove(data(), from, size_);
    }
  }

  // Zeroes without taking the host's memory or disk. False if it can't.
  bool Discard() const {
    if (in_file()) {
      return fallocate(Open(O_WRONLY).get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset(),
                       size_) == 0;
    }
    return size_ % getpagesize() == 0 && madvise(data(), size_, MADV_DONTNEED) == 0;
  }

  // Managed memory moves to the GPU when that first writes to it, if it fits.
  void Migrate() const {
    if (region_->resident == nullptr) return;
    try {
      region_->resident->Resize(RoundUp(region_->size, kPage));
    } catch (const Error&) {
      // It stays on the host.
    }
  }

 private:
  off_t offset() const { return region_->offset + (address_ - region_->base); }
  UniqueFd Open(int flags) const {
    return Self().memory.OpenContents(region_->memory->id(), flags);
  }

  template <typename Function, typename Byte>
  void Transfer(int flags, Function function, Byte* bytes) const {
    const UniqueFd file = Open(flags);
    for (size_t done = 0; done < size_;) {
      const ssize_t count = function(file.get(), bytes + done, size_ - done, offset() + done);
      if (count <= 0) {
        throw Error{errno == EFAULT ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OPERATING_SYSTEM};
      }
      done += count;
    }
  }

  Region* region_;
  CUdeviceptr address_;
  size_t size_;
};

// Checks the whole range before anything is touched. Only VMM mappings can be crossed.
std::vector<Piece> Resolve(const Context& context, CUdeviceptr address, size_t size, Side side,
                           CUmemAccess_flags needed) {
  if (size == 0) return {};
  if (FindRegion(address) == nullptr) {
    Require(side != Side::kDevice && address != 0 && FindReservation(address) == nullptr);
    return {Piece(nullptr, address, size)};
  }
  std::vector<Piece> pieces;
  while (size > 0) {
    Region& region = Deref(FindRegion(address));
    const size_t length = std::min<size_t>(size, region.end() - address);
    const bool mapping = region.kind == Region::Kind::kMapping;
    Require((RightsOf(context, region) & needed) == needed);
    Require(mapping || (pieces.empty() && length == size));
    pieces.emplace_back(&region, address, length);
    address += length;
    size -= length;
  }
  return pieces;
}

void CopyPiece(const Piece& to, const Piece& from) {
  if (!from.in_file()) return to.Write(from.data());
  if (!to.in_file()) return from.Read(to.data());
  std::vector<char> buffer(std::min(to.size(), kBufferSize));
  for (size_t done = 0; done < to.size(); done += buffer.size()) {
    const std::span part(buffer.data(), std::min(buffer.size(), to.size() - done));
    from.Slice(done, part.size()).Read(part.data());
    const Piece target = to.Slice(done, part.size());
    const bool zeros = part[0] == 0 && std::memcmp(&part[0], &part[0] + 1, part.size() - 1) == 0;
    if (!zeros || !target.Discard()) target.Write(part.data());
  }
}

void Copy(const Context& context, CUdeviceptr to, Side to_side, CUdeviceptr from, Side from_side,
          size_t size) {
  Resolve(context, from, size, from_side, kRead);
  for (const Piece& target : Resolve(context, to, size, to_side, kWrite)) {
    size_t done = 0;
    for (const Piece& source : Resolve(context, from, target.size(), from_side, kRead)) {
      CopyPiece(target.Slice(done, source.size()), source);
      done += source.size();
    }
    from += done;
  }
}

void Fill(const Context& context, CUdeviceptr to, uint32_t pattern, size_t size) {
  for (const Piece& piece : Resolve(context, to, size, Side::kDevice, kWrite)) {
    piece.Migrate();
    if (pattern == 0 && piece.Discard()) continue;
    const std::vector<uint32_t> buffer(std::min(piece.size(), kBufferSize) / 4 + 1, pattern);
    for (size_t done = 0; done < piece.size(); done += kBufferSize) {
      piece.Slice(done, std::min(kBufferSize, piece.size() - done))
          .Write(reinterpret_cast<const char*>(buffer.data()));
    }
  }
}

// Does `work` now, or at each launch of the graph that `stream` is capturing.
void Submit(CUstream stream, CUgraphNodeType type, std::function<void(const Context&)> work) {
  auto run = [handle = ContextOf(stream).handle, work = std::move(work)] {
    const Context& context = GetContext(handle);
    WorkingDevice(context.device);
    work(context);
  };
  if (Graph* graph = CapturingGraph(stream)) {
    AddNode(*graph, {.type = type, .run = std::move(run)});
  } else {
    run();
  }
}

void SubmitCopy(CUdeviceptr to, Side to_side, CUdeviceptr from, Side from_side, size_t size,
                CUstream stream) {
  Submit(stream, CU_GRAPH_NODE_TYPE_MEMCPY,
         [=](const Context& context) { Copy(context, to, to_side, from, from_side, size); });
}

// Where one side of a 2D copy starts.
std::pair<CUdeviceptr, Side> Corner(CUmemorytype type, const void* host, CUdeviceptr device,
                                    size_t offset) {
  Require(type != CU_MEMORYTYPE_ARRAY, CUDA_ERROR_NOT_SUPPORTED);
  if (type == CU_MEMORYTYPE_HOST) return {AsAddress(host) + offset, Side::kHost};
  return {device + offset, type == CU_MEMORYTYPE_DEVICE ? Side::kDevice : Side::kEither};
}

}  // namespace

void MemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  SubmitCopy(to, Side::kEither, from, Side::kEither, size, stream);
}

void MemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  SubmitCopy(to, Side::kDevice, AsAddress(from), Side::kHost, size, stream);
}

void MemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  SubmitCopy(AsAddress(to), Side::kHost, from, Side::kDevice, size, stream);
}

void MemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  SubmitCopy(to, Side::kDevice, from, Side::kDevice, size, stream);
}

void MemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  Submit(stream, CU_GRAPH_NODE_TYPE_MEMSET,
         [=](const Context& context) { Fill(context, to, value * 0x01010101U, count); });
}

void MemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  Require(to % 4 == 0 && count <= kMaxBytes);
  Submit(stream, CU_GRAPH_NODE_TYPE_MEMSET,
         [=](const Context& context) { Fill(context, to, value, count * 4); });
}

void Memcpy(CUdeviceptr to, CUdeviceptr from, size_t size) { MemcpyAsync(to, from, size, nullptr); }

void MemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  MemcpyHtoDAsync(to, from, size, nullptr);
}

void MemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  MemcpyDtoHAsync(to, from, size, nullptr);
}

void MemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  MemcpyDtoDAsync(to, from, size, nullptr);
}

void Memcpy2D(const CUDA_MEMCPY2D* copy) {
  const CUDA_MEMCPY2D& c = Deref(copy);
  Require(c.Height <= 1 || c.WidthInBytes <= std::min(c.srcPitch, c.dstPitch));
  for (size_t row = 0; row < c.Height; ++row) {
    const auto [from, from_side] = Corner(c.srcMemoryType, c.srcHost, c.srcDevice,
                                          (c.srcY + row) * c.srcPitch + c.srcXInBytes);
    const auto [to, to_side] = Corner(c.dstMemoryType, c.dstHost, c.dstDevice,
                                      (c.dstY + row) * c.dstPitch + c.dstXInBytes);
    SubmitCopy(to, to_side, from, from_side, c.WidthInBytes, nullptr);
  }
}

void MemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  MemsetD8Async(to, value, count, nullptr);
}

void MemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  MemsetD32Async(to, value, count, nullptr);
}

void MemsetD2D8(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height) {
  Require(height <= 1 || width <= pitch);
  for (size_t row = 0; row < height; ++row) MemsetD8(to + row * pitch, value, width);
}

}  // namespace gpuslice::sim::cuda
