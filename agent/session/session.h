#pragma once

#include "agent/session/request.h"
#include "agent/slice/slice.h"

namespace gpuslice {

// The agent's side of protocol/wire.h, for one connection. It knows no sockets: a request that may
// succeed later is answered kRetry. Not thread-safe.
class Session {
 public:
  // `pid` is 0 if the agent can't see the process. `slice` must outlive it.
  Session(Slice& slice, pid_t pid) : slice_(&slice), peer_{.pid = pid} {}

  Reply Handle(wire::Message request);
  // Call it when the connection has closed. Returns whether a process had joined the slice by it.
  bool End();

 private:
  wire::Result Dispatch(SliceState& slice, wire::Message& message, Reply& reply);
  wire::Result HandleHello(SliceState& slice, wire::Message& message, Reply& reply);

  Slice* slice_;
  Peer peer_;
};

}  // namespace gpuslice
