#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <initializer_list>
#include <memory>

#include "protos/rpc.h"

namespace gpuslice {

// A gRPC server on a unix socket. It cancels its calls when it ends, so declare it after its
// services.
class UnixServer {
 public:
  UnixServer() = default;
  UnixServer(const UnixServer&) = delete;
  ~UnixServer() {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Listen(const std::filesystem::path& socket,
                      std::initializer_list<grpc::Service*> services) {
    if (absl::Status checked = CheckSocketPath(socket); !checked.ok()) return checked;
    grpc::ServerBuilder builder;
    builder.AddListeningPort(UnixAddress(socket), grpc::InsecureServerCredentials());
    for (grpc::Service* service : services) builder.RegisterService(service);
    server_ = builder.BuildAndStart();
    if (server_ != nullptr) return absl::OkStatus();
    return absl::UnavailableError("cannot listen on " + socket.string());
  }

 private:
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace gpuslice
