// Graphs with allocation nodes, for which the driver takes memory at the first upload or launch.

#include "client/shim/hooks/handlers.h"

namespace gpuslice::shim {
namespace {

void AddAllocations(Runtime& rt, CUgraph graph, Runtime::GraphMemory& memory) {
  const Driver& driver = rt.driver;
  size_t count = 0;
  if (driver.cuGraphGetNodes(graph, nullptr, &count) != CUDA_SUCCESS || count == 0) return;
  std::vector<CUgraphNode> nodes(count);
  if (driver.cuGraphGetNodes(graph, nodes.data(), &count) != CUDA_SUCCESS) return;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type{};
    CUgraph child = nullptr;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation{};
    if (driver.cuGraphNodeGetType(node, &type) != CUDA_SUCCESS) continue;
    if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
        driver.cuGraphChildGraphNodeGetGraph(node, &child) == CUDA_SUCCESS) {
      AddAllocations(rt, child, memory);
    } else if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
               driver.cuGraphMemAllocNodeGetParams(node, &allocation) == CUDA_SUCCESS) {
      memory.gpu = rt.GpuOf(allocation.poolProps.location.id).value_or(memory.gpu);
      memory.bytes = Clamped(memory.bytes + Clamped(allocation.bytesize));
    }
  }
}

}  // namespace

void NoteGraphMemory(Runtime& rt, CUgraphExec executable, CUgraph graph) {
  const RelaxedCapture relaxed(rt.driver);
  Runtime::GraphMemory memory{};
  AddAllocations(rt, graph, memory);
  if (memory.bytes == 0) return;
  rt.graphs.Set(executable, memory);
  rt.has_graph_memory = true;
}

CUresult UploadGraphMemory(Runtime& rt, CUgraphExec executable, CUstream stream) {
  std::optional<Runtime::GraphMemory> memory = rt.graphs.Get(executable);
  if (!memory || memory->uploaded) return CUDA_SUCCESS;
  const CUresult result = rt.lender.LendByGuess(
      memory->gpu, RoundUp(memory->bytes, 32_MiB),
      [&] { return rt.driver.cuGraphUpload(executable, stream); },
      [&] {
        rt.driver.cuStreamSynchronize(stream);
        rt.driver.cuDeviceGraphMemTrim(rt.gpus[memory->gpu].device.value_or(0));
      });
  memory->uploaded = result == CUDA_SUCCESS;
  rt.graphs.Set(executable, *memory);
  return result;
}

CUresult DestroyGraphExec(Runtime& rt, decltype(&cuGraphExecDestroy) real, CUgraphExec executable) {
  rt.graphs.Take(executable);
  rt.used_code.Remove(executable);
  return real(executable);
}

CUresult TrimGraphMemory(Runtime& rt, decltype(&cuDeviceGraphMemTrim) real, CUdevice device) {
  rt.ForgetUploads();
  return FreesUnknown(rt, real, device);
}

}  // namespace gpuslice::shim
