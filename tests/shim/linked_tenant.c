// A program that is linked with -lcuda. It prints its GPU's total and whether 1 GiB and then that
// total can be allocated. It declares what it calls, so that any compiler can build it.

#include <stddef.h>
#include <stdio.h>

// The shim hooks these,
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuDeviceTotalMem_v2(size_t* total, int device);
int cuMemAlloc_v2(unsigned long long* address, size_t size);
// and not these.
int cuCtxSetCurrent(void* context);
int cuGetErrorName(int result, const char** name);

static const char* Allocate(size_t size) {
  // A function's address is bound in another way than a call is.
  int (*volatile get_name)(int, const char**) = cuGetErrorName;
  unsigned long long address = 0;
  const char* name = NULL;
  get_name(cuMemAlloc_v2(&address, size), &name);
  return name;
}

int main(void) {
  void* context = NULL;
  size_t total = 0;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      cuDeviceTotalMem_v2(&total, 0)) {
    return 1;
  }
  printf("%zu %s", total, Allocate(1 << 30));
  printf(" %s\n", Allocate(total));
  return 0;
}
