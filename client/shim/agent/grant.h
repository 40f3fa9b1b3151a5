#pragma once

#include <optional>
#include <span>
#include <vector>

#include "client/shim/agent/connection.h"
#include "gpu/vmm.h"

namespace gpuslice::shim {

// Results that pass between the shim's parts, and never reach the program.
inline constexpr CUresult kTryAgain = CUDA_ERROR_NOT_READY;      // The agent said kRetry.
inline constexpr CUresult kNoRoomToMap = CUDA_ERROR_MAP_FAILED;  // No memory for page tables.

// Returns what an answer, or its absence, means to a caller of CUDA.
CUresult ResultOf(const std::optional<Answer>& answer);

// A chunk that this process has imported. It is mapped if its mapping has a size.
struct Piece {
  wire::Entry chunk;
  MemHandle memory;
  Mapping mapping;
};

Bytes SizeOf(std::span<const Piece> pieces);

// Maps `pieces` one after another, for `devices`, or maps nothing.
CUresult MapPieces(const Driver& driver, CUdeviceptr address, std::span<Piece> pieces,
                   std::span<const CUdevice> devices, CUmemAccess_flags access);

// The chunks of one answer. Unless they are imported, they go back to the agent with it.
class Grant {
 public:
  Grant(Connection& connection, size_t gpu, Answer answer);
  Grant(const Grant&) = delete;
  ~Grant() { connection_.Return(gpu_, chunks_); }

  Bytes size() const;

  // Imports all the chunks or none. On success the caller has them, and must return them.
  CUresult Import(const Driver& driver, std::vector<Piece>& pieces);
  // The same, followed by MapPieces.
  CUresult Map(const Driver& driver, CUdeviceptr address, std::span<const CUdevice> devices,
               CUmemAccess_flags access, std::vector<Piece>& pieces);

 private:
  CUresult FetchFds(size_t first);
  CUresult ImportNext(const Driver& driver, MemHandle& memory);

  Connection& connection_;
  const size_t gpu_;
  std::vector<wire::Entry> chunks_;
  std::vector<PrivateFd> fds_;  // For the next chunks to import.
};

// A piece, and what it takes to map it again as it is.
struct MappedPiece {
  Piece* piece;
  std::vector<CUdevice> devices;
  CUmemAccess_flags access;
};

// Unmaps `pieces`, and then returns their chunks.
void ReturnPieces(Connection& connection, size_t gpu, std::vector<Piece> pieces);

}  // namespace gpuslice::shim
