#include "plugin/deviceplugin/endpoint.h"

#include <atomic>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "protos/device_plugin.grpc.pb.h"
#include "protos/rpc.h"
#include "protos/unix_server.h"

namespace gpuslice::plugin {
namespace {

namespace api = ::v1beta1;

// The kubelet allows PreStartContainer 30 s, and repeats a failed call only after 11 to 15 s.
constexpr absl::Duration kPreStartPatience = absl::Seconds(26);
constexpr absl::Duration kPause = absl::Milliseconds(100);

class Service : public api::DevicePlugin::Service {
 public:
  explicit Service(Backend backend) : backend_(std::move(backend)) {}

  bool abandoned() const { return abandoned_; }

  grpc::Status GetDevicePluginOptions(grpc::ServerContext*, const api::Empty*,
                                      api::DevicePluginOptions* options) override {
    options->set_pre_start_required(true);
    return grpc::Status::OK;
  }

  grpc::Status ListAndWatch(grpc::ServerContext* context, const api::Empty*,
                            grpc::ServerWriter<api::ListAndWatchResponse>* stream) override {
    for (uint64_t seen = 0; !context->IsCancelled();) {
      const std::optional<Offer> offer = backend_.offers.Next(seen, absl::Milliseconds(200));
      if (offer && !stream->Write(ToDeviceList(*offer))) break;
    }
    abandoned_ = true;
    return grpc::Status::OK;
  }

  // An error here fails the pod for good, and a delay stalls the node, so nothing is checked. The
  // kubelet itself records the answer and the tokens, in its checkpoint.
  grpc::Status Allocate(grpc::ServerContext*, const api::AllocateRequest* request,
                        api::AllocateResponse* response) override {
    const absl::Time start = absl::Now();
    for (const api::ContainerAllocateRequest& container : request->container_requests()) {
      const std::string id = NewPodSliceId();
      backend_.promise(id, Tokens(container.devices_ids().begin(), container.devices_ids().end()));
      response->add_container_responses()->add_cdi_devices()->set_name(
          CdiDeviceName(backend_.domain, id));
    }
    backend_.metrics.Observe(Metrics::Operation::kAllocate, absl::Now() - start);
    return grpc::Status::OK;
  }

  grpc::Status PreStartContainer(grpc::ServerContext* context,
                                 const api::PreStartContainerRequest* request,
                                 api::PreStartContainerResponse*) override {
    const absl::Time start = absl::Now();
    absl::Duration paused;
    auto pause = [&] {
      const absl::Time before = absl::Now();
      if (context->IsCancelled() || before - start >= kPreStartPatience) return false;
      absl::SleepFor(kPause);
      paused += absl::Now() - before;
      return true;
    };
    const Tokens tokens(request->devices_ids().begin(), request->devices_ids().end());
    const absl::Status status = backend_.prepare(tokens, pause);
    backend_.metrics.Observe(Metrics::Operation::kPreStart, absl::Now() - start - paused);
    return ToGrpc(status);
  }

 private:
  const Backend backend_;
  std::atomic<bool> abandoned_ = false;
};

class GrpcEndpoint : public Endpoint {
 public:
  explicit GrpcEndpoint(const Backend& backend) : service_(backend) {}

  bool Abandoned() const override { return service_.abandoned(); }

  absl::Status Listen(const fs::path& socket) { return server_.Listen(socket, {&service_}); }

 private:
  Service service_;
  UnixServer server_;
};

absl::Status Register(const fs::path& socket, const std::string& domain) {
  api::RegisterRequest request;
  request.set_version("v1beta1");
  request.set_endpoint(socket.filename());
  request.set_resource_name(ResourceName(domain));
  api::Registration::Stub kubelet(UnixChannel(socket.parent_path() / kKubeletSocket));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(15));
  api::Empty response;
  return Annotate(FromGrpc(kubelet.Register(&context, request, &response)),
                  "cannot register with the kubelet");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const fs::path& socket,
                                                         const Backend& backend) {
  auto endpoint = std::make_unique<GrpcEndpoint>(backend);
  RETURN_IF_ERROR(endpoint->Listen(socket));
  RETURN_IF_ERROR(Register(socket, backend.domain));
  return endpoint;
}

}  // namespace gpuslice::plugin
