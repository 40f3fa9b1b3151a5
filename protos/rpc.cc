#include "protos/rpc.h"

#include <grpcpp/create_channel.h>
#include <sys/un.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace gpuslice {

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

std::string UnixAddress(const std::filesystem::path& socket) {
  return "unix:" +
         absl::StrReplaceAll(std::filesystem::absolute(socket).lexically_normal().string(),
                             {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
}

absl::Status CheckSocketPath(const std::filesystem::path& socket) {
  constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - 1;
  if (std::filesystem::absolute(socket).native().size() <= kLongest) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the socket path ", socket.string(), " is over ",
                                                 kLongest, " bytes; choose a shorter directory"));
}

std::shared_ptr<grpc::Channel> UnixChannel(const std::filesystem::path& socket) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");  // Go servers refuse a path here.
  arguments.SetMaxReceiveMessageSize(64 << 20);
  return grpc::CreateCustomChannel(UnixAddress(socket), grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace gpuslice
