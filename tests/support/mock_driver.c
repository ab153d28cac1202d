// A libcuda.so.1 that runs on the host, so that the runtime is tested through the real cuda-bindings with no GPU.
// A module's text says what its kernel does: "fault", "hang", "crash", "idle", "random", "invalid", or "add N" to
// the first word of its first argument, which takes N ms. A real cubin adds 1. If MOCK_LOG is set, launches and waits
// are logged on standard output.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_IMAGE = 200, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
typedef struct { enum { COPY, RECORD, LAUNCH } kind; void *to, *from; size_t size; } Step;
typedef struct { int count; Step steps[64]; } Graph;

static int status;
static float now;
static Graph* capture;

static int perform(Step step) {
  if (capture) return capture->steps[capture->count++] = step, 0;
  if (step.kind == COPY) memcpy(step.to, step.from, step.size);
  if (step.kind == RECORD) *(float*)step.to = now;
  if (step.kind != LAUNCH) return 0;
  const char* text = step.from;
  int amount = 1;
  sscanf(text, "add %d", &amount);
  now += amount;
  if (!strcmp(text, "crash")) abort();
  else if (!strcmp(text, "fault")) status = ILLEGAL_ADDRESS;
  else if (!strcmp(text, "hang")) status = NOT_READY;
  else if (!strcmp(text, "random")) *(int*)step.to = rand();
  else if (strcmp(text, "idle")) *(int*)step.to += amount;
  return 0;
}

static int succeed(void) { return 0; }
int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, int* found) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name) ?: (void*)succeed;
  return 0;
}

int cuDriverGetVersion(int* version) { return *version = atoi(getenv("MOCK_CUDA_VERSION") ?: "13000"), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuCtxGetDevice(int* device) { return *device = 0, 0; }
int cuDeviceGetName(char* name, int size, int device) { return strcpy(name, "Mock GPU"), 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) { return *value = 232448, 0; }
int cuFuncGetAttribute(int* value, int attribute, void* function) { return *value = attribute ? 1024 : 512, 0; }
int cuGetErrorString(int error, const char** text) { return *text = "mock error", 0; }

int cuMemAlloc(void** address, size_t size) { return *address = malloc(size), 0; }
int cuMemFree(void* address) { return free(address), 0; }
int cuMemsetD8Async(void* to, char byte, size_t size) { return memset(to, byte, size), 0; }
int cuMemcpyDtoDAsync(void* to, void* from, size_t size) { return perform((Step){COPY, to, from, size}); }
int cuMemcpyHtoDAsync(void*, void*, size_t) __attribute__((alias("cuMemcpyDtoDAsync")));
int cuMemcpyDtoHAsync(void*, void*, size_t) __attribute__((alias("cuMemcpyDtoDAsync")));
int cuTensorMapEncodeTiled(void** map, int type, int rank, void* address) { return *map = address, 0; }

int cuModuleLoadData(char** module, const char* image) {
  return *module = strdup(image), strcmp(image, "invalid") ? 0 : INVALID_IMAGE;
}
int cuModuleGetFunction(char** function, char* module) { return *function = module, 0; }
int cuModuleGetGlobal(void** address, size_t* size, void* module, const char* name) {
  static char variable[4096];
  return *address = variable, *size = sizeof variable, strcmp(name, "missing") ? 0 : NOT_FOUND;
}

#define LOG(...) (getenv("MOCK_LOG") && (printf(__VA_ARGS__), fflush(stdout)), 0)
typedef struct { int id, padding, value[16]; } Attribute;
typedef struct { unsigned extents[6], shared; size_t stream; Attribute* attributes; unsigned count; } Config;
int cuLaunchKernelEx(Config* config, char* function, void*** arguments) {
  int cooperative = 0;
  for (unsigned i = 0; i < config->count; i++) cooperative |= config->attributes[i].id == 2 && *config->attributes[i].value;
  LOG("%slaunch on %zu\n", cooperative ? "cooperative " : "", config->stream);
  return perform((Step){LAUNCH, *arguments[0], function});
}
// Only the kernel that compares two arrays is launched this way.
int cuLaunchKernel(void* function, int gx, int gy, int gz, int bx, int by, int bz, int shared, void* stream,
                   char*** arguments) {
  if (memcmp(*arguments[0], *arguments[1], (size_t)*arguments[2])) **arguments[3] = 1;
  return 0;
}
int cuStreamQuery(void) { return status; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return *blocks = 1, 0; }
int cuEventRecord(float* event, size_t stream) { return *event = stream, 0; }
int cuStreamWaitEvent(size_t stream, float* event) { return LOG("%zu waits for %g\n", stream, *event); }
int cuStreamIsCapturing(void* stream, int* state) { return *state = capture != NULL, 0; }

int cuEventCreate(float** event) { return *event = malloc(sizeof(float)), 0; }
int cuEventRecordWithFlags(float* event) { return perform((Step){RECORD, event}); }
int cuEventElapsedTime(float* elapsed, float* start, float* end) { return *elapsed = *end - *start, 0; }
int cuStreamBeginCapture(void) { return capture = calloc(1, sizeof(Graph)), 0; }
int cuStreamEndCapture(void* stream, Graph** graph) { return *graph = capture, capture = NULL, 0; }
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph) { return *executable = graph, 0; }
int cuGraphInstantiate(Graph**, Graph*) __attribute__((alias("cuGraphInstantiateWithFlags")));
int cuGraphLaunch(Graph* graph) {
  for (int i = 0; i < graph->count; i++) perform(graph->steps[i]);
  return 0;
}
