#include "agent/session/session.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>

#include "agent/limits/fd_budget.h"
#include "agent/session/memory_requests.h"
#include "agent/session/sharing_requests.h"
#include "common/text.h"

namespace gpuslice {

using wire::Op;
using wire::Result;

namespace {

Result HandleQuery(SliceState& slice, const wire::Head& head, wire::Message& answer) {
  if (head.gpu >= slice.budget.shares().size()) return Result::kNotFound;
  auto mid_return = [&] { return slice.publisher.IsMidReturn(slice.context.host.Now()); };
  if (mid_return()) return Result::kBusy;
  Share& share = *slice.budget.shares()[head.gpu];
  slice.processes.Reap();
  slice.processes.Measure(share);
  slice.reclaimer.ReadGauges();
  if (mid_return()) return Result::kBusy;  // One may have begun before NVML was read.
  answer.text = share.card().uuid();
  answer.head.bytes = share.size();
  answer.head.used = std::min(share.Used(), share.size());
  if ((head.flags & wire::kProcesses) == 0) return Result::kOk;
  for (const auto& [pid, account] : share.loans().accounts()) {
    const Bytes used = account.leased - account.Unused() + account.Charge() - account.loans.open;
    if (pid <= 0 || used <= 0 || answer.entries.size() == wire::kMaxEntries) continue;
    const Bytes value = (head.flags & wire::kHostPids) != 0 ? pid : std::min(used, kMaxBytes);
    if (const absl::StatusOr<pid_t> local = slice.context.host.LocalPid(pid); local.ok())
      answer.entries.push_back({static_cast<uint64_t>(*local), value});
  }
  return Result::kOk;
}

Result HandleOrder(const Request& request) {
  const Bytes order = request.head.bytes;
  if (order != 0 && order != Bytes{static_cast<uint8_t>(wire::Order::kSuspend)} &&
      order != Bytes{static_cast<uint8_t>(wire::Order::kResume)}) {
    return Result::kInvalid;
  }
  Result result = Result::kNotFound;
  for (const auto& [pid, process] : request.slice.processes) {
    if (pid <= 0 || !process.has_shim()) continue;
    const absl::StatusOr<pid_t> local = request.slice.context.host.LocalPid(pid);
    if (!local.ok() && !absl::IsNotFound(local.status())) result = Result::kRetry;
    if (!local.ok() || static_cast<uint64_t>(*local) != request.head.token) continue;
    const std::optional<wire::Gauges> gauges = process.ReadGauges();
    if (!process.connected() || !gauges ||
        (order != 0 && !process.Send(static_cast<wire::Order>(order)))) {
      return Result::kRetry;
    }
    request.reply.message.head.used = std::clamp<Bytes>(gauges->orders, 0, kMaxBytes);
    request.reply.message.head.bytes = std::clamp<Bytes>(gauges->order_result, 0, kMaxBytes);
    return Result::kOk;
  }
  return result;
}

Result HandleCompute(const Request& request) {
  const SliceContext& context = request.slice.context;
  const std::vector<UniqueFd>& fds = request.message.fds;
  if (fds.size() != 2) return Result::kInvalid;
  request.process.takes_turns.reset();
  request.process.takes_turns = context.seat->Join(fds[0].get(), fds[1].get());
  if (request.process.takes_turns == nullptr) return Result::kInvalid;
  request.reply.needs_mps = context.open_mps && (request.head.flags & wire::kStarting) != 0;
  return Result::kOk;
}

// A daemon may take seconds to start, so call it with the slice unlocked.
UniqueFd OpenMps(const SliceContext& context) {
  absl::StatusOr<UniqueFd> pipes = context.open_mps();
  if (pipes.ok()) return *std::move(pipes);
  context.Publish("NotConcurrent",
                  "a process takes turns instead of using MPS: " + Message(pipes.status()), true);
  return {};
}

constexpr std::pair<Op, Result (*)(const Request&)> kHandlers[] = {
    {Op::kTake, HandleTake},
    {Op::kFetch, HandleFetch},
    {Op::kReturn, HandleReturn},
    {Op::kClaim, HandleClaim},
    {Op::kClaimed, HandleClaimed},
    {Op::kBorrow, HandleBorrow},
    {Op::kSettle, HandleSettle},
    {Op::kWatch, HandleWatch},
    {Op::kExport, HandleExport},
    {Op::kUnexport, HandleUnexport},
    {Op::kImport, HandleImport},
    {Op::kCreateNamed, HandleCreateNamed},
    {Op::kOpenNamed, HandleOpenNamed},
    {Op::kCommitNamed, HandleCommitNamed},
    {Op::kRemoveNamed, HandleRemoveNamed},
    {Op::kOrder, HandleOrder},
    {Op::kCompute, HandleCompute},
};

}  // namespace

Reply Session::Handle(wire::Message request) {
  Reply reply;
  reply.message.head.op = request.head.op;
  slice_->Locked([&](SliceState& slice) {
    const Result result = slice.limits.Admit() ? Dispatch(slice, request, reply) : Result::kBusy;
    if (result == Result::kTooMany)
      slice.limits.NoteReached("named buffers, IPC handles or open files");
    slice.context.recorder->Flush();
    slice.budget.MarkChanged();
    reply.message.head.result = result;
    if (result != Result::kOk) reply.chunks.clear();
    if (result == Result::kOutOfMemory && (request.head.flags & wire::kTrial) == 0)
      ++slice.out_of_memory_answers;
  });
  for (const Lease& chunk : reply.chunks) reply.message.entries.push_back({chunk->id, chunk->size});
  if (reply.needs_mps) reply.other_fd = OpenMps(slice_->context());
  if (reply.frees_memory) slice_->context().recorder->AwaitClosed();
  return reply;
}

bool Session::End() {
  if (peer_.session == 0) return false;
  slice_->Locked([&](SliceState& slice) { slice.processes.Disconnect(peer_); });
  return true;
}

Result Session::Dispatch(SliceState& slice, wire::Message& message, Reply& reply) {
  const wire::Head& head = message.head;
  if (head.version != wire::kVersion) return Result::kUnsupported;
  if (head.op == Op::kHello) return HandleHello(slice, message, reply);
  if (head.op == Op::kQuery) return HandleQuery(slice, head, reply.message);

  Process* process = slice.processes.Find(peer_);
  if (process == nullptr) return Result::kInvalid;
  if (head.gpu >= slice.budget.shares().size()) return Result::kWrongGpu;
  Share& share = *slice.budget.shares()[head.gpu];
  for (const auto& [op, handle] : kHandlers) {
    if (op == head.op) return handle({slice, message, head, peer_.pid, *process, share, reply});
  }
  return Result::kUnsupported;
}

Result Session::HandleHello(SliceState& slice, wire::Message& message, Reply& reply) {
  if (slice.closed) return Result::kNotFound;
  if (message.fds.empty() && !HasFdFor(FdUse::kMemory)) return Result::kTooMany;  // It was dropped.
  // Only a memfd has seals to ask about, and reading one never blocks.
  if (message.head.token == 0 || peer_.session != 0 || message.fds.size() != 1 ||
      fcntl(message.fds[0].get(), F_GET_SEALS) < 0) {
    return Result::kInvalid;
  }
  const absl::StatusOr<ProcessId> id = slice.context.host.Identify(peer_.pid);
  if (!id.ok() && !absl::IsNotFound(id.status())) return Result::kBusy;
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return Result::kTooMany;
  UniqueFd orders(ends[0]);
  UniqueFd its_end(ends[1]);
  if (!MayKeep(std::max(orders.get(), message.fds[0].get()), FdUse::kMemory))
    return Result::kTooMany;
  reply.other_fd = std::move(its_end);

  slice.processes.Reap();
  Process& process = slice.processes.Connect(peer_, id.ok() ? std::optional(*id) : std::nullopt,
                                             message.head.token);
  process.gauges = std::move(message.fds[0]);
  process.orders = std::move(orders);
  for (const auto& share : slice.budget.shares()) reply.message.text += share->card().uuid() + ",";
  reply.message.head.flags = slice.arena ? uint32_t{wire::kArena} : 0;
  if ((message.head.flags & wire::kUsagePage) != 0) {
    reply.usage_page = slice.publisher.Join(process);
    reply.message.head.used = static_cast<Bytes>(process.slot.value_or(0));
  }
  slice.budget.Balance();
  return Result::kOk;
}

}  // namespace gpuslice
