// The library that `capture` and `exec` inject into a program. The driver loads it through
// CUDA_INJECTION64_PATH.
//
// It only observes and obeys. Every decision is made by the subptx process that started the program, which it
// asks over a socket: one line for each message, with words parted by spaces, and bytes in hexadecimal.
// It declares the little that it needs of CUDA and CUPTI, so that it builds with no toolkit.
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void* Handle;
typedef uint64_t Address;

typedef struct {
  uint32_t grid[3], block[3], shared_bytes;
} Extents;
typedef struct {
  int id, padding;
  uint32_t value[16];
} LaunchAttribute;
typedef struct {
  Handle function;
  Extents extents;
  void **arguments, **extra;
  Handle kernel, context;
} NodeParameters;

#define DRIVER_FUNCTIONS(F)                                       \
  F(cuCtxGetDevice, int*)                                         \
  F(cuDeviceGetAttribute, int*, int, int)                         \
  F(cuDeviceGetName, char*, int, int)                             \
  F(cuFuncGetAttribute, int*, int, Handle)                        \
  F(cuFuncGetModule, Handle*, Handle)                             \
  F(cuFuncGetName, const char**, Handle)                          \
  F(cuFuncGetParamInfo, Handle, size_t, size_t*, size_t*)         \
  F(cuFuncSetAttribute, Handle, int, int)                         \
  F(cuGraphChildGraphNodeGetGraph, Handle, Handle*)               \
  F(cuGraphGetNodes, Handle, Handle*, size_t*)                    \
  F(cuGraphKernelNodeGetAttribute, Handle, int, uint32_t*)        \
  F(cuGraphKernelNodeGetParams_v2, Handle, NodeParameters*)       \
  F(cuGraphKernelNodeSetParams_v2, Handle, const NodeParameters*) \
  F(cuGraphNodeGetType, Handle, int*)                             \
  F(cuKernelGetFunction, Handle*, Handle)                         \
  F(cuKernelGetLibrary, Handle*, Handle)                          \
  F(cuLibraryGetKernel, Handle*, Handle, const char*)             \
  F(cuMemGetAddressRange_v2, Address*, size_t*, Address)          \
  F(cuMemcpyDtoDAsync_v2, Address, Address, size_t, Handle)       \
  F(cuMemcpyDtoHAsync_v2, void*, Address, size_t, Handle)         \
  F(cuModuleGetFunction, Handle*, Handle, const char*)            \
  F(cuModuleGetGlobal_v2, Address*, size_t*, Handle, const char*) \
  F(cuModuleLoadData, Handle*, const void*)                       \
  F(cuPointerGetAttribute, void*, int, Address)                   \
  F(cuStreamIsCapturing, Handle, int*)                            \
  F(cuStreamQuery, Handle)                                        \
  F(cuStreamSynchronize, Handle)
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
extern struct Driver {
  DRIVER_FUNCTIONS(DECLARE)
} driver;

enum { REGISTERS = 4, MAX_DYNAMIC_SHARED = 8, CARVEOUT = 9, NON_PORTABLE_CLUSTER = 14 };  // of a function
enum { MEMORY_TYPE = 2, IS_MANAGED = 8, RANGE_START = 11, RANGE_SIZE = 12 };              // of a pointer
enum { COOPERATIVE = 2, CLUSTER = 4, DEVICE_UPDATABLE = 13 };                             // of a launch
enum { MAX_PARAMETER_BYTES = 32768 };

// A fatbin, cubin or PTX text that the program has loaded. One of a closed library has no bytes.
typedef struct {
  int id;
  const char* bytes;
  size_t size;
  char* origin;
  bool copied, closed;
} Image;

// A function in one context.
typedef struct {
  int id;
  char* name;
  Image* image;  // null if its loading was not seen
  Handle function, module;
  int parameters;
  struct {
    size_t offset, size;
  }* layout;
  size_t parameter_bytes;
  void* state;  // capture's or exec's
} Kernel;

// Guards and hashes treat everything from `extents` on as one array of words.
typedef struct {
  Kernel* kernel;
  Handle stream;
  Extents extents;
  uint32_t cluster[3], cooperative, padding;
  unsigned char parameters[MAX_PARAMETER_BYTES + 8];
} Launch;
#define LAUNCH_BYTES(launch) (48 + (launch)->kernel->parameter_bytes)

// What capture and exec each do. A function that runs in a kernel's place may change the launch's extents.
// Any of the functions may be null.
typedef struct {
  bool (*start)(void* cupti);
  bool (*wants)(const char* name);
  Handle (*before_launch)(Launch*, uint32_t correlation);  // gives the function to run in its place, or null
  void (*after_launch)(bool succeeded);
  Handle (*graph_node)(Launch*);          // as a graph is made executable; gives what before_launch does
  void (*graph_made)(Handle executable);  // null if that failed
  void (*graph_launched)(Handle executable, Handle stream);
  void (*finish)(void);
} Mode;
extern const Mode capture_mode, exec_mode;

// inject.c
extern int capturing_streams;  // how many are being recorded into graphs
extern uint64_t frees;         // rises whenever an allocation ends
extern bool memory_aliased;    // some physical memory has been mapped twice
void lock(void), unlock(void);

// channel.c
extern FILE *to_supervisor, *from_supervisor;
bool connect_to(const char* path);
void send_hex(const void* bytes, size_t size), send_text(const char* text), end_message(void);
uint64_t read_number(void);  // 0 once the supervisor is gone
char* read_text(void);       // the caller frees it

// A hash table from numbers other than 0 to pointers.
typedef struct {
  size_t count, capacity;
  struct Slot {
    uint64_t key;
    void* value;
  }* slots;
} Table;
void** table_slot(Table* table, uint64_t key);
void* table_get(const Table* table, uint64_t key);
void subptx_digest(const void* bytes, size_t size, uint64_t digest[2]);
uint64_t hash_of(const void* bytes, size_t size);

// kernels.c
void note_image(Handle owner, const char* code), note_image_file(Handle owner, const char* path);
void note_library(Handle library), note_same_image(Handle handle, Handle owner), forget_image(Handle owner);
Kernel* kernel_of(Handle function, uint32_t context, bool (*wanted)(const char* name));
void gather_parameters(Launch* launch, void** arguments, void** extra);
void introduce(const Kernel* kernel), locate_variables(const Kernel* kernel);

// snapshot.c
bool wait_for(Handle stream), snapshot_before(const Launch* launch);
void snapshot_after(bool ran);
