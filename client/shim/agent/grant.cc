#include "client/shim/agent/grant.h"

#include <algorithm>

#include "client/shim/support/slice_dir.h"

namespace gpuslice::shim {
namespace {

CUresult ResultOfMapping(CUresult result) {
  return result == CUDA_ERROR_OUT_OF_MEMORY ? kNoRoomToMap : result;
}

}  // namespace

CUresult ResultOf(const std::optional<Answer>& answer) {
  if (!answer) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  switch (answer->head.result) {
    case wire::Result::kOk:
      return CUDA_SUCCESS;
    case wire::Result::kRetry:
      return kTryAgain;
    case wire::Result::kOutOfMemory:
    case wire::Result::kTooMany:
      return CUDA_ERROR_OUT_OF_MEMORY;
    case wire::Result::kWrongGpu:
      return CUDA_ERROR_INVALID_DEVICE;
    case wire::Result::kUnsupported:
      return CUDA_ERROR_NOT_SUPPORTED;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

Grant::Grant(Connection& connection, size_t gpu, Answer answer)
    : connection_(connection),
      gpu_(gpu),
      chunks_(std::move(answer.entries)),
      fds_(std::move(answer.fds)) {}

Bytes Grant::size() const {
  Bytes size = 0;
  for (const wire::Entry& chunk : chunks_) size += chunk.bytes;
  return size;
}

CUresult Grant::FetchFds(size_t first) {
  const auto part =
      std::span(chunks_).subspan(first, std::min(chunks_.size() - first, wire::kMaxFds));
  std::optional<Answer> answer =
      connection_.Ask({.head = {.op = wire::Op::kFetch}, .entries = {part.begin(), part.end()}});
  // An agent that has restarted since the grant doesn't have these chunks; ask it for others.
  if (answer && answer->head.result == wire::Result::kNotFound) return kTryAgain;
  if (ResultOf(answer) != CUDA_SUCCESS) return ResultOf(answer);
  fds_ = std::move(answer->fds);
  if (!fds_.empty()) return CUDA_SUCCESS;
  Warn("this process has too many open files to receive GPU memory; raise its limit");
  return CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult Grant::ImportNext(const Driver& driver, MemHandle& memory) {
  const PrivateFd fd = std::move(fds_.front());
  fds_.erase(fds_.begin());
  const CUresult result = memory.Import(driver, fd.get());
  if (result == CUDA_SUCCESS || fds_.empty()) return result;
  // The other fds may have taken the last that the process can open, and the driver needs one.
  fds_.clear();
  return memory.Import(driver, fd.get());
}

CUresult Grant::Import(const Driver& driver, std::vector<Piece>& pieces) {
  std::vector<Piece> imported;
  while (imported.size() < chunks_.size()) {
    CUresult result = fds_.empty() ? FetchFds(imported.size()) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS) return result;
    Piece piece{.chunk = chunks_[imported.size()]};
    result = ImportNext(driver, piece.memory);
    if (result != CUDA_SUCCESS) return ResultOfMapping(result);
    imported.push_back(std::move(piece));
  }
  pieces = std::move(imported);
  chunks_.clear();
  return CUDA_SUCCESS;
}

CUresult Grant::Map(const Driver& driver, CUdeviceptr address, std::span<const CUdevice> devices,
                    CUmemAccess_flags access, std::vector<Piece>& pieces) {
  CUresult result = Import(driver, pieces);
  if (result == CUDA_SUCCESS) result = MapPieces(driver, address, pieces, devices, access);
  if (result != CUDA_SUCCESS) ReturnPieces(connection_, gpu_, std::exchange(pieces, {}));
  return result;
}

Bytes SizeOf(std::span<const Piece> pieces) {
  Bytes size = 0;
  for (const Piece& piece : pieces) size += piece.chunk.bytes;
  return size;
}

CUresult MapPieces(const Driver& driver, CUdeviceptr address, std::span<Piece> pieces,
                   std::span<const CUdevice> devices, CUmemAccess_flags access) {
  CUresult result = CUDA_SUCCESS;
  Bytes size = 0;
  for (Piece& piece : pieces) {
    if (result == CUDA_SUCCESS)
      result = piece.mapping.Map(driver, address + size, piece.chunk.bytes, piece.memory);
    size += piece.chunk.bytes;
  }
  if (result == CUDA_SUCCESS && size > 0)
    result = SetAccess(driver, address, size, devices, access);
  if (result == CUDA_SUCCESS) return result;
  for (Piece& piece : pieces) piece.mapping.Reset();
  return ResultOfMapping(result);
}

void ReturnPieces(Connection& connection, size_t gpu, std::vector<Piece> pieces) {
  std::vector<wire::Entry> chunks;
  chunks.reserve(pieces.size());
  for (const Piece& piece : pieces) chunks.push_back(piece.chunk);
  pieces.clear();
  connection.Return(gpu, chunks);
}

}  // namespace gpuslice::shim
