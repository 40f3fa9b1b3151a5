#include <gpuslice/gpuslice.hpp>
#include <iostream>

int main() {
  try {
    gpuslice::Buffer buffer = gpuslice::Buffer::Create(0, 1000);
    buffer.Grow(3000000, GPUSLICE_GROW_ALLOW_MOVE);
    std::cout << buffer.size() << '\n';
    return 0;
  } catch (const gpuslice::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
