#include "plugin/dra/service.h"

#include <spdlog/spdlog.h>

#include <atomic>

#include "absl/time/clock.h"
#include "common/kubelet_dirs.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "protos/dra.grpc.pb.h"
#include "protos/plugin_registration.grpc.pb.h"
#include "protos/rpc.h"
#include "protos/unix_server.h"

namespace gpuslice::plugin {
namespace {

namespace dra = ::k8s::io::kubelet::pkg::apis::dra::v1;
namespace registration = ::pluginregistration;

// The kubelet allows a call 45 s, and repeats a failed one only after more than a minute.
constexpr absl::Duration kPreparePatience = absl::Seconds(38);
constexpr absl::Duration kPreparePause = absl::Milliseconds(100);

class Registration : public registration::Registration::Service {
 public:
  explicit Registration(std::string driver) : driver_(std::move(driver)) {}

  bool registered() const { return registered_; }

  grpc::Status GetInfo(grpc::ServerContext*, const registration::Nothing*,
                       registration::PluginInfo* info) override {
    info->set_type("DRAPlugin");
    info->set_name(driver_);
    info->add_supported_versions("v1.DRAPlugin");
    return grpc::Status::OK;
  }

  grpc::Status NotifyRegistrationStatus(grpc::ServerContext*,
                                        const registration::RegistrationStatus* status,
                                        registration::Nothing*) override {
    registered_ = status->plugin_registered();
    if (!registered_)
      spdlog::error("the kubelet refuses the DRA driver: {}", Quote(status->error()));
    return grpc::Status::OK;
  }

 private:
  const std::string driver_;
  std::atomic<bool> registered_ = false;
};

class Claims : public dra::DRAPlugin::Service {
 public:
  explicit Claims(DraService::Backend backend) : backend_(std::move(backend)) {}

  grpc::Status NodePrepareResources(grpc::ServerContext* context, const dra::ClaimsRequest* request,
                                    dra::PrepareResponse* response) override {
    const absl::Time start = absl::Now();
    absl::Duration paused;
    auto pause = [&] {
      if (context->IsCancelled() || absl::Now() - start >= kPreparePatience) return false;
      absl::SleepFor(kPreparePause);
      paused += kPreparePause;
      return true;
    };
    for (const dra::ClaimsRequest::Claim& claim : request->claims()) {
      dra::PrepareResponse::Result& result = (*response->mutable_claims())[claim.uid()];
      const absl::StatusOr<std::vector<std::string>> names =
          backend_.preparer.Prepare({claim.namespace_(), claim.name()}, claim.uid(), pause);
      if (!names.ok()) {
        result.set_error(Message(names.status()));
        continue;
      }
      for (const std::string& name : *names) {
        dra::PrepareResponse::Device& device = *result.add_devices();
        device.set_pool_name(backend_.node_name);
        device.set_device_name(name);
      }
      result.mutable_devices(0)->add_cdi_device_ids(
          CdiDeviceName(backend_.domain, SliceIdOfClaim(claim.uid())));
    }
    backend_.on_prepared(absl::Now() - start - paused);
    return grpc::Status::OK;
  }

  grpc::Status NodeUnprepareResources(grpc::ServerContext*, const dra::ClaimsRequest* request,
                                      dra::UnprepareResponse* response) override {
    for (const dra::ClaimsRequest::Claim& claim : request->claims()) {
      const absl::Status status = backend_.preparer.Unprepare(claim.uid());
      (*response->mutable_claims())[claim.uid()].set_error(status.ok() ? "" : Message(status));
    }
    return grpc::Status::OK;
  }

 private:
  const DraService::Backend backend_;
};

class GrpcDraService : public DraService {
 public:
  explicit GrpcDraService(const Backend& backend)
      : registration_(backend.domain), claims_(backend) {}

  bool registered() const override { return registration_.registered(); }

  absl::Status Listen(const fs::path& socket) {
    return server_.Listen(socket, {&registration_, &claims_});
  }

 private:
  Registration registration_;
  Claims claims_;
  UnixServer server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DraService>> DraService::Open(const fs::path& registry_dir,
                                                             const Backend& backend) {
  const fs::path socket = registry_dir / absl::StrCat(kDraSocketPrefix, backend.domain, ".sock");
  auto service = std::make_unique<GrpcDraService>(backend);
  RETURN_IF_ERROR(service->Listen(socket));
  return service;
}

}  // namespace gpuslice::plugin
