// A program with the CUDA runtime linked in, which reports and obeys lines as framework.py does.

#include <cuda_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>

#define CHECK(call)                                              \
  if (const cudaError_t error = (call); error != cudaSuccess) {  \
    fprintf(stderr, "%s: %s\n", #call, cudaGetErrorName(error)); \
    exit(1);                                                     \
  }

// Its stack makes the driver take about 1 GiB at the launch, far more than the headroom.
__global__ void DeepStack(long long* out, int step) {
  volatile int table[1024];
  for (int i = 0; i < 1024; ++i) table[i] = i * step;
  *out = table[step * 100];
}

__global__ void SlowlyMark(volatile int* mark) {
  for (const long long start = clock64(); clock64() - start < 100'000'000;) {
  }
  *mark = 1;
}

long long Run() {
  long long* value = nullptr;
  long long result = 0;
  CHECK(cudaMalloc(&value, sizeof(result)));
  DeepStack<<<1, 1>>>(value, 7);
  CHECK(cudaGetLastError());
  CHECK(cudaMemcpy(&result, value, sizeof(result), cudaMemcpyDeviceToHost));

  // cudaFree waits for work on any stream.
  int* mark = nullptr;
  cudaStream_t stream = nullptr;
  CHECK(cudaMallocHost(&mark, sizeof(*mark)));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  *mark = 0;
  SlowlyMark<<<1, 1, 0, stream>>>(mark);
  CHECK(cudaFree(value));
  result = result * 10 + *mark;

  CHECK(cudaDeviceReset());
  CHECK(cudaFree(nullptr));
  return result;
}

int main() {
  printf("{\"result\": %lld, \"version\": \"%d.%d\", \"pid\": %d, \"pool\": 0}\n", Run(),
         CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, getpid());
  for (std::string line; fflush(stdout) == 0 && std::getline(std::cin, line);) {
    if (line == "again") {
      CHECK(cudaDeviceReset());  // Frees what `fill` took.
      printf("{\"result\": %lld}\n", Run());
      continue;
    }
    size_t total = 0;
    for (size_t size = 512 << 20; size >= 2 << 20; size /= 4) {
      for (void* block = nullptr; cudaMalloc(&block, size) == cudaSuccess;) total += size;
    }
    printf("{\"filled\": %zu, \"error\": \"%s\"}\n", total, cudaGetErrorName(cudaGetLastError()));
  }
}
