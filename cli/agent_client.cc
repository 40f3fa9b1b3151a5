#include "cli/agent_client.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <thread>

#include "absl/strings/str_cat.h"
#include "common/layout.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"
#include "protos/agent.grpc.pb.h"
#include "protos/rpc.h"

namespace gpuslice::cli {

struct AgentClient::Stub {
  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (v1::Agent::Stub::*method)(grpc::ClientContext*,
                                                                     const Request&, Reply*),
                             const Request& request, const fs::path& state_dir) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
    Reply reply;
    const absl::Status status = FromGrpc(((*agent).*method)(&context, request, &reply));
    if (status.ok()) return reply;
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) return status;
    return absl::Status(status.code(),
                        absl::StrCat("the agent at ", state_dir.string(),
                                     " doesn't answer; check that gpuslice-agent is running"));
  }

  std::unique_ptr<v1::Agent::Stub> agent;
};

AgentClient::AgentClient(fs::path state_dir)
    : state_dir_(std::move(state_dir)),
      stub_(new Stub{v1::Agent::NewStub(UnixChannel(state_dir_ / layout::kAgentSocket))}) {}
AgentClient::AgentClient(AgentClient&&) noexcept = default;
AgentClient& AgentClient::operator=(AgentClient&&) noexcept = default;
AgentClient::~AgentClient() = default;

absl::Status AgentClient::Probe() const {
  const fs::path path = state_dir_ / layout::kAgentSocket;
  RETURN_IF_ERROR(CheckSocketPath(path));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
  const UniqueFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0)
    return absl::OkStatus();
  if (errno == ENOENT || errno == ECONNREFUSED) {
    return absl::NotFoundError(absl::StrCat("no agent is running at ", state_dir_.string(),
                                            "; start gpuslice-agent, or give its --state-dir"));
  }
  const absl::Status why = FileError("reach the agent at", state_dir_);
  return {why.code(), absl::StrCat(why.message(),
                                   "; run this as the agent's user, or give another --state-dir")};
}

absl::StatusOr<v1::Status> AgentClient::GetStatus() const {
  return stub_->Call(&v1::Agent::Stub::GetStatus, v1::GetStatusRequest(), state_dir_);
}

absl::StatusOr<v1::Slice> AgentClient::CreateSlice(const v1::SliceSpec& spec) const {
  return stub_->Call(&v1::Agent::Stub::CreateSlice, spec, state_dir_);
}

absl::StatusOr<v1::Slice> AgentClient::ResizeSlice(const v1::ResizeSliceRequest& request) const {
  return stub_->Call(&v1::Agent::Stub::ResizeSlice, request, state_dir_);
}

absl::Status AgentClient::ReleaseSlice(const std::string& id) const {
  v1::ReleaseSliceRequest request;
  request.set_id(id);
  return stub_->Call(&v1::Agent::Stub::ReleaseSlice, request, state_dir_).status();
}

std::shared_ptr<void> AgentClient::WatchEvents(std::function<void(const v1::Event&)> handle) const {
  struct Watch {
    ~Watch() {
      context.TryCancel();
      thread.join();
    }
    grpc::ClientContext context;
    std::thread thread;
  };
  auto watch = std::make_shared<Watch>();
  auto reader = stub_->agent->WatchEvents(&watch->context, {});
  reader->WaitForInitialMetadata();
  watch->thread = std::thread([reader = std::move(reader), handle = std::move(handle)] {
    for (v1::Event event; reader->Read(&event);) handle(event);
    reader->Finish();
  });
  return watch;
}

}  // namespace gpuslice::cli
