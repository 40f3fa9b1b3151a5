#include "plugin/event_relay.h"

namespace gpuslice::plugin {

void RelayEvent(const Node& node, const v1::Event& event) {
  Event relayed{.reason = event.reason(), .message = event.message(), .warning = event.warning()};
  if (!event.slice_id().empty()) {
    if (!IsGrantId(event.slice_id()) || event.reason() == "SliceEnded") return;
    const v1::Status status = node.agent.GetStatus().value_or(v1::Status());
    const v1::Slice* slice = FindSlice(status, event.slice_id());
    if (slice == nullptr) return;
    const v1::SliceSpec& spec = slice->spec();
    std::optional<Pod> pod;
    if (node.pods != nullptr) pod = node.pods->Find(spec.group(), absl::ZeroDuration());
    relayed.pod_uid = pod ? pod->uid : spec.group();
    relayed.name_space = spec.tenant().namespace_();
    relayed.pod = spec.tenant().pod();
    relayed.container = spec.tenant().container();
  }
  node.events.Record(relayed);
}

}  // namespace gpuslice::plugin
