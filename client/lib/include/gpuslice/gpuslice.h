/* libgpuslice: GPU memory that grows in place, is shared with peers, and outlives a crash.
 *
 * Every function is thread-safe, initialises CUDA if need be, and leaves the thread's current
 * context as it was. One that fails changes nothing, unless its comment says otherwise. A `device`
 * is a CUDA ordinal. In a slice all device memory is charged to the slice; only named buffers need
 * one.
 *
 * To "wait" is to synchronise the thread's current context and the active primary contexts of the
 * GPUs concerned. Work in any other context is the caller's to wait for. Like cuMemFree, a call
 * that waits must not be made during stream capture.
 *
 * In a struct with `struct_size`, set that member to the struct's sizeof and zero the rest: zero is
 * always the default. A null pointer to options means all defaults. */
#ifndef GPUSLICE_GPUSLICE_H_
#define GPUSLICE_GPUSLICE_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors */

typedef int32_t gpuslice_status;
enum {
  GPUSLICE_OK = 0,
  GPUSLICE_INVALID_ARGUMENT = 1,
  GPUSLICE_OUT_OF_MEMORY = 2,
  GPUSLICE_NOT_SUPPORTED = 3,    /* By this GPU, driver, library or kind of buffer. */
  GPUSLICE_NOT_PERMITTED = 4,    /* No IMEX channel, or write access to a read-only buffer. */
  GPUSLICE_INVALID_DEVICE = 5,   /* No such GPU, or it is outside the slice. */
  GPUSLICE_UNREACHABLE_PEER = 6, /* The GPU has no path to the memory. */
  GPUSLICE_WOULD_MOVE = 7,       /* Growth past the reserved range. */
  GPUSLICE_NO_SLICE = 8,
  GPUSLICE_NOT_FOUND = 9,
  GPUSLICE_ALREADY_EXISTS = 10,
  GPUSLICE_NOT_COMMITTED = 11, /* Its writer is still filling the named buffer. */
  GPUSLICE_TOO_MANY = 12,      /* The pod has as many named buffers as it may. */
  GPUSLICE_NO_DRIVER = 13,
  GPUSLICE_FAILED = 14 /* Any other failure of the driver or the agent. */
};

/* Returns the cause of this thread's latest failure, or "". Valid until its next failure. */
const char* gpuslice_last_error(void);

/* Choices */

typedef int32_t gpuslice_access;
enum {
  GPUSLICE_ACCESS_DEFAULT = 0, /* Read-write, unless the buffer was opened or imported with less. */
  GPUSLICE_ACCESS_NONE = 1,
  GPUSLICE_ACCESS_READ = 2,
  GPUSLICE_ACCESS_READ_WRITE = 3
};

typedef int32_t gpuslice_location;
enum {
  GPUSLICE_LOCATION_NONE = 0, /* No preference, which puts a growable buffer on its GPU. */
  GPUSLICE_LOCATION_DEVICE = 1,
  GPUSLICE_LOCATION_HOST = 2,
  GPUSLICE_LOCATION_HOST_NUMA = 3
};

typedef int32_t gpuslice_handle_type;
enum {
  GPUSLICE_HANDLE_NONE = 0,
  GPUSLICE_HANDLE_POSIX_FD = 1,
  GPUSLICE_HANDLE_FABRIC = 2,
  GPUSLICE_HANDLE_AUTO = 3 /* Fabric if the GPU and an IMEX channel allow it, else POSIX fds. */
};

typedef int32_t gpuslice_peer_change;
enum { GPUSLICE_PEERS_ADD = 0, GPUSLICE_PEERS_REMOVE = 1, GPUSLICE_PEERS_REPLACE = 2 };

/* Buffers of every kind */

typedef struct gpuslice_buffer gpuslice_buffer;

typedef struct gpuslice_buffer_info {
  size_t struct_size;
  void* data;
  size_t size;                 /* As asked for. */
  size_t mapped_size;          /* Backed by memory. */
  size_t reserved_size;        /* How far the buffer can grow without a move. */
  size_t chunk_count;          /* For gpuslice_buffer_export. */
  const char* fallback_reason; /* Why AUTO didn't choose fabric, or "". Lives with the buffer. */
  int device;
  gpuslice_location location;       /* For managed memory, the preferred one. */
  gpuslice_handle_type handle_type; /* Never AUTO. */
  gpuslice_access access;           /* Of `device`, and of the CPU to host memory. */
} gpuslice_buffer_info;

/* The caller sets info->struct_size. */
gpuslice_status gpuslice_buffer_get_info(gpuslice_buffer* buffer, gpuslice_buffer_info* info);

/* Waits, then ends the buffer even if that failed. No other call may be using it. Accepts null. */
gpuslice_status gpuslice_buffer_close(gpuslice_buffer* buffer);

/* Growable buffers */

enum {
  GPUSLICE_BUFFER_RECOMMENDED_GRANULARITY = 1, /* Round sizes to this and not to the minimum. */
  GPUSLICE_BUFFER_RDMA = 2                     /* Device memory for GPUDirect RDMA. */
};

typedef struct gpuslice_buffer_options {
  size_t struct_size;
  size_t reserve;   /* Addresses to set aside for growth, which cost no memory. At least `size`. */
  size_t alignment; /* A power of two. At least the granularity. */
  void* address_hint; /* A multiple of the alignment. The driver may ignore it. */
  const int* peers;
  size_t peer_count;
  gpuslice_location location;
  int numa_node; /* With GPUSLICE_LOCATION_HOST_NUMA. */
  gpuslice_handle_type handle_type;
  gpuslice_access access; /* Of the buffer's own GPU, and of the CPU to host memory. */
  gpuslice_access peer_access;
  uint32_t flags; /* GPUSLICE_BUFFER_* */
} gpuslice_buffer_options;

gpuslice_status gpuslice_buffer_create(int device, size_t size,
                                       const gpuslice_buffer_options* options,
                                       gpuslice_buffer** buffer);

enum { GPUSLICE_GROW_ALLOW_MOVE = 1 };

/* Makes the buffer at least `size` bytes, keeping its contents, address and peers. Past the
 * reserved range this needs GPUSLICE_GROW_ALLOW_MOVE: it then waits and maps the same memory at a
 * new address, with no copy, and every pointer into the buffer becomes invalid. */
gpuslice_status gpuslice_buffer_grow(gpuslice_buffer* buffer, size_t size, uint32_t flags);

/* Sharing a growable buffer with another process */

/* One physical allocation. A buffer starts with one, and a growth may add one at the end. */
typedef struct gpuslice_chunk {
  uint64_t size;
  gpuslice_handle_type handle_type;
  int fd;             /* For POSIX_FD. Close-on-exec; the caller closes it. */
  uint8_t fabric[64]; /* For FABRIC. Valid while the exporter keeps the buffer open. */
} gpuslice_chunk;

gpuslice_status gpuslice_buffer_export(gpuslice_buffer* buffer, size_t index,
                                       gpuslice_chunk* chunk);

/* Maps `chunks` end to end for `device`, as a buffer of `size` bytes. It can't grow or be exported
 * again. The fds stay the caller's. */
gpuslice_status gpuslice_buffer_import(int device, size_t size, const gpuslice_chunk* chunks,
                                       size_t chunk_count, gpuslice_access access,
                                       gpuslice_buffer** buffer);

/* Named buffers, which belong to the pod and end with it */

/* The contents are unspecified. Until it is committed nobody can open the buffer, and it is
 * discarded when it is closed or its process ends. */
gpuslice_status gpuslice_named_create(const char* name, int device, size_t size,
                                      gpuslice_buffer** buffer);

/* Waits, then declares the buffer whole. The writer may go on using it. */
gpuslice_status gpuslice_named_commit(gpuslice_buffer* buffer);

gpuslice_status gpuslice_named_open(const char* name, gpuslice_access access,
                                    gpuslice_buffer** buffer);

/* Frees the name at once, and the memory when the last process has closed it. */
gpuslice_status gpuslice_named_remove(const char* name);

/* Peers of growable, imported and named buffers */

/* Changes which other GPUs can use the buffer, in one batched driver call, or none if nothing
 * changes. The buffer's own GPU is ignored, and so is `access` in a removal. Taking access away is
 * always allowed, and first waits for the GPUs that lose it. */
gpuslice_status gpuslice_buffer_update_peers(gpuslice_buffer* buffer, gpuslice_peer_change change,
                                             const int* devices, size_t device_count,
                                             gpuslice_access access);

/* Asks the driver. */
gpuslice_status gpuslice_buffer_get_access(gpuslice_buffer* buffer, int device,
                                           gpuslice_access* access);

/* Ordinary allocations
 *
 * These and pools belong to the thread's current context if it is on `device`, and must then be
 * closed before it is destroyed. Otherwise they retain the device's primary context. */

gpuslice_status gpuslice_alloc_device(int device, size_t size, gpuslice_buffer** buffer);

/* Page-locked host memory, which the CPU and every GPU reach at the same address. */
gpuslice_status gpuslice_alloc_pinned(int device, size_t size, gpuslice_buffer** buffer);

/* `numa_node` is 0 unless `preferred` is HOST_NUMA. On a GPU without concurrent managed access the
 * preference is dropped, and the process gets one warning on standard error. */
gpuslice_status gpuslice_alloc_managed(int device, size_t size, gpuslice_location preferred,
                                       int numa_node, gpuslice_buffer** buffer);

/* Stream-ordered pools */

typedef struct gpuslice_pool gpuslice_pool;
struct CUstream_st; /* What CUstream and cudaStream_t point to. */

typedef struct gpuslice_pool_options {
  size_t struct_size;
  size_t max_size;          /* 0 for no limit. */
  size_t release_threshold; /* The pool keeps up to this much when a stream is synchronised. */
} gpuslice_pool_options;

gpuslice_status gpuslice_pool_create(int device, const gpuslice_pool_options* options,
                                     gpuslice_pool** pool);

/* Waits. Free its allocations first; no other call may be using the pool. Accepts null. */
void gpuslice_pool_close(gpuslice_pool* pool);

/* A null `stream` is the default stream of the pool's context. */
gpuslice_status gpuslice_pool_alloc(gpuslice_pool* pool, size_t size, struct CUstream_st* stream,
                                    void** data);
gpuslice_status gpuslice_pool_free(gpuslice_pool* pool, void* data, struct CUstream_st* stream);

/* Waits, then gives back unused memory until the pool holds no more than `keep` bytes. */
gpuslice_status gpuslice_pool_trim(gpuslice_pool* pool, size_t keep);

/* As for buffers. They cover the pool's past and future allocations. */
gpuslice_status gpuslice_pool_update_peers(gpuslice_pool* pool, gpuslice_peer_change change,
                                           const int* devices, size_t device_count,
                                           gpuslice_access access);
gpuslice_status gpuslice_pool_get_access(gpuslice_pool* pool, int device, gpuslice_access* access);

#ifdef __cplusplus
}
#endif

#endif /* GPUSLICE_GPUSLICE_H_ */
