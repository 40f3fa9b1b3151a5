// Graphs of captured copies, allocations and frees. All graphs of a device share one reserve of
// memory, which grows at upload or launch and shrinks only when it is trimmed.

#include <algorithm>

#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

Bytes Footprint(const Node& node) { return RoundUp(node.size, kPage); }

const Node& GetNode(CUgraphNode handle, CUgraphNodeType type) {
  const Node& node = Lookup(Self().nodes, handle);
  Require(node.type == type);
  return node;
}

// Grows each device's reserve to the most that a launch will have in use.
void Reserve(const Executable& executable) {
  std::map<CUdevice, Bytes> in_use;
  std::map<CUdevice, Bytes> peaks;
  std::map<CUdeviceptr, const Node*> live;
  for (const Node& node : executable.nodes) {
    if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && FindRegion(node.address) == nullptr) {
      live[node.address] = &node;
      peaks[node.device] = std::max(peaks[node.device], in_use[node.device] += Footprint(node));
    } else if (node.type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
      if (const auto freed = live.extract(node.address)) {
        in_use[freed.mapped()->device] -= Footprint(*freed.mapped());
      }
    }
  }
  for (const auto& [ordinal, peak] : peaks) {
    Device& device = WorkingDevice(ordinal);
    const Bytes needed = RoundUp(device.graph_used + peak, kPoolStep);
    device.graph_reserved.Resize(std::max(device.graph_reserved.bytes(), needed));
  }
}

void Run(const Node& node) {
  if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    Bytes* used = &GetDevice(node.device).graph_used;
    const Bytes taken = Footprint(node);
    *used += taken;
    AddRegion({.kind = Region::Kind::kGraph,
               .base = node.address,
               .size = node.size,
               .device = node.device,
               .lease = MakeLease([used, taken, range = node.range] { *used -= taken; }),
               .rights = node.rights});
  } else if (node.type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
    Require(RegionAt(node.address).kind == Region::Kind::kGraph);
    Self().regions.erase(node.address);
  } else {
    node.run();
  }
}

}  // namespace

void AddNode(Graph& graph, Node node) {
  graph.push_back(Self().nodes.emplace(NewHandle<CUgraphNode>(), std::move(node)).first->first);
}

void GraphCreate(CUgraph* graph, unsigned flags) {
  Require(graph != nullptr && flags == 0);
  *graph = Self().graphs.try_emplace(NewHandle<CUgraph>()).first->first;
}

void GraphDestroy(CUgraph graph) {
  for (CUgraphNode node : Lookup(Self().graphs, graph)) Self().nodes.erase(node);
  Self().graphs.erase(graph);
}

void GraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  const Graph& graph = Lookup(Self().graphs, handle);
  const size_t room = Deref(count);
  *count = nodes == nullptr ? graph.size() : std::min(room, graph.size());
  for (size_t i = 0; nodes != nullptr && i < room; ++i) nodes[i] = i < *count ? graph[i] : nullptr;
}

void GraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  Deref(type) = Lookup(Self().nodes, node).type;
}

void GraphMemAllocNodeGetParams(CUgraphNode handle, CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  const Node& node = GetNode(handle, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  Deref(parameters) = {};
  parameters->poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  parameters->poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, node.device};
  parameters->bytesize = node.size;
  parameters->dptr = node.address;
}

void GraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr* pointer) {
  Deref(pointer) = GetNode(node, CU_GRAPH_NODE_TYPE_MEM_FREE).address;
}

void GraphInstantiate(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
  CurrentContext();
  Require(handle != nullptr);
  Executable executable{.auto_free =
                            (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0};
  for (CUgraphNode node : Lookup(Self().graphs, graph)) {
    executable.nodes.push_back(Self().nodes.at(node));
  }
  *handle = NewHandle<CUgraphExec>();
  Self().executables[*handle] = std::move(executable);
}

void GraphUpload(CUgraphExec executable, CUstream stream) {
  Require(CapturingGraph(stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  Reserve(Lookup(Self().executables, executable));
}

void GraphLaunch(CUgraphExec handle, CUstream stream) {
  GraphUpload(handle, stream);
  const Executable& executable = Lookup(Self().executables, handle);
  for (const Node& node : executable.nodes) {
    if (node.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) continue;
    Require(executable.auto_free || FindRegion(node.address) == nullptr);
    Self().regions.erase(node.address);
  }
  std::chrono::microseconds length{};
  for (const Node& node : executable.nodes) {
    if (node.type != CU_GRAPH_NODE_TYPE_KERNEL) Run(node);
    length += node.length;
  }
  if (length.count() > 0) RunKernel(stream, length);
}

void GraphExecDestroy(CUgraphExec executable) {
  Require(Self().executables.erase(executable) == 1);
}

void DeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute, void* value) {
  const Device& device = GetDevice(ordinal);
  Require(attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT ||
              attribute == CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT,
          CUDA_ERROR_NOT_SUPPORTED);
  // Memory stays mapped to its graph, and so "used", after the graph has freed it.
  Deref(static_cast<cuuint64_t*>(value)) = device.graph_reserved.bytes();
}

void DeviceGraphMemTrim(CUdevice ordinal) {
  Device& device = GetDevice(ordinal);
  CheckUnsafeCall();
  device.graph_reserved.Resize(RoundUp(device.graph_used, kPoolStep));
}

}  // namespace gpuslice::sim::cuda
