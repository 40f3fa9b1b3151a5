// Goes in front of the simulated driver, which runs no kernels, to give it cuLaunchKernel.

#include <stdint.h>

int gpusliceSimGrowContext(int64_t bytes);

// Takes `shared` MiB, as a kernel with a large stack would, if the other arguments are 1 to 10.
int cuLaunchKernel(intptr_t kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, intptr_t stream, intptr_t values, intptr_t extra) {
  const intptr_t others[] = {kernel, gx, gy, gz, bx, by, bz, stream, values, extra};
  for (int i = 0; i < 10; ++i) {
    if (others[i] != i + 1) return 1;
  }
  return shared == 0 ? 0 : gpusliceSimGrowContext((int64_t)shared << 20);
}
