// Prints the time of a warm cudaMalloc and cudaFree pair at several sizes, and of a kernel launch.

#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void Nothing() {}

// Returns the median, over 21 batches, of the microseconds that one call takes.
template <typename Call>
double Microseconds(int calls, Call call) {
  std::vector<double> batches;
  for (int batch = 0; batch < 21; ++batch) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    batches.push_back(taken.count() / calls);
    if (const cudaError_t last = cudaGetLastError();
        last != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) {
      fprintf(stderr, "a CUDA call failed: %s\n", cudaGetErrorName(last));
      exit(1);
    }
  }
  std::sort(batches.begin(), batches.end());
  return batches[batches.size() / 2];
}

int main() {
  for (size_t kib : {4, 2 << 10, 64 << 10, 1 << 20}) {
    const double pair = Microseconds(20, [&] {
      void* block = nullptr;
      cudaMalloc(&block, kib << 10);
      cudaFree(block);
    });
    printf("cudaMalloc + cudaFree, %7zu KiB: %7.2f us\n", kib, pair);
  }
  printf("kernel launch:                      %7.2f us\n",
         Microseconds(500, [] { Nothing<<<1, 1>>>(); }));
}
