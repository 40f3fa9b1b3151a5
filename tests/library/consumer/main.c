#include <gpuslice/gpuslice.h>
#include <stdio.h>

int main(void) {
  gpuslice_buffer_options options = {.struct_size = sizeof options, .reserve = 1 << 30};
  gpuslice_buffer_info info = {.struct_size = sizeof info};
  gpuslice_buffer* buffer = NULL;
  if (gpuslice_buffer_create(0, 1000, &options, &buffer) != GPUSLICE_OK ||
      gpuslice_buffer_grow(buffer, 3000000, 0) != GPUSLICE_OK ||
      gpuslice_buffer_get_info(buffer, &info) != GPUSLICE_OK) {
    fprintf(stderr, "%s\n", gpuslice_last_error());
    return 1;
  }
  printf("%zu\n", info.size);
  return gpuslice_buffer_close(buffer);
}
