#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/status.h>

#include <filesystem>
#include <memory>

#include "absl/status/status.h"

namespace gpuslice {

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

// Returns gRPC's address for a unix socket.
std::string UnixAddress(const std::filesystem::path& socket);

// Refuses a path too long for a unix socket, saying so.
absl::Status CheckSocketPath(const std::filesystem::path& socket);

// Returns a channel that finds a restarted server within a fraction of a second.
std::shared_ptr<grpc::Channel> UnixChannel(const std::filesystem::path& socket);

}  // namespace gpuslice
