#pragma once

#include <string>

#include "plugin/agent.h"
#include "plugin/cdi.h"
#include "plugin/events.h"
#include "plugin/kubelet.h"
#include "plugin/pod.h"

namespace gpuslice::plugin {

// All that the plugin observes and acts on. Each part must outlive its users.
struct Node {
  std::string domain;
  Agent& agent;
  Kubelet& kubelet;
  PodSource* pods;  // Null with a standalone kubelet.
  EventSink& events;
  const CdiSpecs& specs;
};

}  // namespace gpuslice::plugin
