// A libcuda.so.1 that is its own CUPTI and runs on the host, for testing capture, tune and exec with no GPU.
//
// It loads real cubins and uncompressed fatbins, but runs none of their code. Every kernel does the same: it
// adds to the first word of its first parameter the word that its second leads to. Words in its name change
// that: "chase" follows one more pointer, and "random" adds anything. It takes as many microseconds as it has
// instructions other than NOPs; under a name with "hinted", a store without .cs takes longer. With MOCK_LOG
// set, each run prints that number and its grid.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { INVALID = 1, INVALID_HANDLE = 400, NOT_FOUND = 500, OUT_OF_RECORDS = 12, SUBSCRIBED = 39, MOST = 64 };
enum { NOP = 0x7918, STG = 0x7986 };
typedef struct {
  char* image;
  struct {
    char name[64];
    void* address;
  } variables[MOST];
} Module;
typedef struct {
  Module* module;
  char* name;
  int count, offsets[MOST], sizes[MOST], registers, cost;
} Function;
typedef struct {
  Function* function;
  unsigned extents[7];
  void **arguments, **extra;
  void *kernel, *context;
} Node;
typedef struct {
  enum { COPY, RECORD, LAUNCH } kind;
  char *to, *from;
  size_t size;
  Node node;
  void* arguments[MOST];
  char bytes[512];
} Step;
typedef struct {
  int count;
  Step steps[MOST];
} Graph;
typedef struct {
  uint32_t kind, unused[3];
  uint64_t start, end, completed;
  uint32_t ids[3], extents[6], shared[4], correlation;
  int64_t id;
  char* name;
} Activity;

// CUPTI

#define WATCHED(F)                                                                                     \
  F(cuLaunchKernel)                                                                                    \
  F(cuLaunchKernelEx) F(cuLaunchCooperativeKernel) F(cuModuleLoadData) F(cuModuleUnload)               \
      F(cuGraphInstantiateWithFlags) F(cuGraphLaunch) F(cuStreamBeginCapture_v2) F(cuStreamEndCapture) \
          F(cuMemFree_v2)
#define NUMBER(name) ID_##name,
#define NAME(name) #name,
enum { NONE, WATCHED(NUMBER) IDS };
static const char* names[] = {NULL, WATCHED(NAME)};
static void (*callback)(void*, int, uint32_t, void*), (*give_buffer)(void**, size_t*, size_t*),
    (*take_buffer)(void*, int, void*, size_t, size_t);
static bool enabled[IDS];
static uint32_t correlation;
static Activity activities[4096];
static int activity_count;

int cuptiSubscribe(void** handle, void* function) {
  return getenv("MOCK_PROFILER") ? SUBSCRIBED : (callback = function, 0);
}
int cuptiGetCallbackName(int domain, uint32_t id, const char** name) {
  return id < IDS ? (*name = names[id], 0) : INVALID;
}
int cuptiEnableCallback(int on, void* handle, int domain, uint32_t id) { return enabled[id] = on, 0; }
int cuptiActivityEnable(int kind) { return 0; }
int cuptiActivityRegisterCallbacks(void* give, void* take) {
  return give_buffer = give, take_buffer = take, 0;
}
int cuptiActivityGetNextRecord(char* buffer, size_t used, Activity** record) {
  *record = *record ? *record + 1 : (Activity*)buffer;
  return (char*)*record < buffer + used ? 0 : OUT_OF_RECORDS;
}
int cuptiActivityFlushAll(int flags) {
  void* buffer;
  size_t size, records, used = activity_count * sizeof(Activity);
  give_buffer(&buffer, &size, &records);
  take_buffer(NULL, 0, memcpy(buffer, activities, used), size, used);
  return activity_count = 0;
}

// Runs `body` between the two callbacks. With MOCK_DEAF, what the first one writes to the parameters is lost.
#define WATCH(name, given, body)                                                                       \
  int result = 0;                                                                                      \
  uint64_t carried;                                                                                    \
  __typeof__(given) copy = given;                                                                      \
  struct {                                                                                             \
    int exiting;                                                                                       \
    const char* text;                                                                                  \
    void* parameters;                                                                                  \
    int* result;                                                                                       \
    void* unused[2];                                                                                   \
    uint32_t context;                                                                                  \
    uint64_t* carried;                                                                                 \
    uint32_t correlation;                                                                              \
  } call = {0, #name, getenv("MOCK_DEAF") ? &copy : &given, &result, {0}, 1, &carried, ++correlation}; \
  if (enabled[ID_##name]) callback(NULL, 1, ID_##name, &call);                                         \
  correlation = call.correlation, result = body, call.exiting = 1;                                     \
  if (enabled[ID_##name]) callback(NULL, 1, ID_##name, &call);                                         \
  return result;

// The device

static int succeed(void) { return 0; }
int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, int* found) {
  char second[99];
  void* self = dlopen("libcuda.so.1", RTLD_NOW);
  sprintf(second, "%s_v2", name);
  if (!strcmp(name, "cuGraphInstantiate")) name = "cuGraphInstantiateWithFlags";
  *function = dlsym(self, second) ?: dlsym(self, name) ?: (void*)succeed;
  return 0;
}
int cuInit(int flags) {
  const char* path = getenv("CUDA_INJECTION64_PATH");
  void* injected = path ? dlopen(path, RTLD_NOW) : NULL;
  if (injected) ((int (*)(void))dlsym(injected, "InitializeInjection"))();
  return 0;
}
int cuDriverGetVersion(int* version) { return *version = atoi(getenv("MOCK_VERSION") ?: "13000"), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuCtxGetDevice(int* device) { return *device = 0, 0; }
int cuDeviceGetName(char* name, int size, int device) {
  return strcpy(name, getenv("MOCK_GPU") ?: "Mock GPU"), 0;
}
int cuDeviceGetUuid(char* id, int device) { return memset(id, 0, 16), 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return *value = attribute == 75 ? 9 : attribute == 76 ? 0 : attribute == 16 ? 2 : 1 << 20, 0;
}
int cuGetErrorString(int error, const char** text) { return *text = "mock error", 0; }
#define ALWAYS(name) \
  int name(void) { return 0; }
ALWAYS(cuDevicePrimaryCtxRetain)
ALWAYS(cuCtxSetCurrent) ALWAYS(cuFuncSetAttribute) ALWAYS(cuStreamQuery) ALWAYS(cuStreamSynchronize)
#define NEVER(name) \
  int name(void) { return INVALID_HANDLE; }
    NEVER(cuKernelGetFunction) NEVER(cuKernelGetLibrary) NEVER(cuLibraryGetKernel)
        NEVER(cuGraphChildGraphNodeGetGraph) NEVER(cuGraphKernelNodeGetAttribute)

    // Memory

    static struct {
  char* start;
  size_t size;
} allocations[1024];
static int allocation_count;

int cuMemAlloc_v2(char** address, size_t size) {
  *address = allocations[allocation_count].start =
      mmap(NULL, size + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  allocations[allocation_count].size = size;
  return allocation_count = (allocation_count + 1) % 1024, 0;
}
int cuMemGetAddressRange_v2(char** start, size_t* size, char* address) {
  for (int at = 0; at < allocation_count; at++)
    if ((size_t)(address - allocations[at].start) < allocations[at].size)
      return *start = allocations[at].start, *size = allocations[at].size, 0;
  return INVALID;
}
int cuMemFree_v2(char* address) { WATCH(cuMemFree_v2, address, 0) }
int cuPointerGetAttribute(void* value, int attribute, char* address) {
  char* start;
  size_t size;
  if (cuMemGetAddressRange_v2(&start, &size, address)) return INVALID;
  if (attribute == 11 || attribute == 12) *(size_t*)value = attribute == 11 ? (size_t)start : size;
  else *(int*)value = attribute == 2 ? 2 : 0;
  return 0;
}
int cuMemAddressReserve(void** address, size_t size, size_t alignment, void* wanted) {
  return *address =
             mmap(wanted, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
         0;
}

// Modules

static Elf64_Shdr* section(char* image, const char* prefix, const char* name) {
  Elf64_Ehdr* header = (void*)image;
  Elf64_Shdr* sections = (void*)(image + header->e_shoff);
  for (int at = 0; at < header->e_shnum; at++) {
    char* own = image + sections[header->e_shstrndx].sh_offset + sections[at].sh_name;
    if (!strncmp(own, prefix, strlen(prefix)) && !strcmp(own + strlen(prefix), name)) return &sections[at];
  }
  return NULL;
}
static int load(Module** module, const char* image) {
  *module = calloc(1, sizeof **module);
  if (image[0] == 0x50) image = memmem(image, 4096, ELFMAG, SELFMAG);
  const Elf64_Ehdr* header = (const void*)image;
  size_t size =
      image[0] != ELFMAG0 ? strlen(image) + 1 : header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
  return (*module)->image = memcpy(malloc(size), image, size), 0;
}
int cuModuleLoadData(Module** module, const char* image) {
  struct {
    Module** module;
    const char* image;
  } given = {module, image};
  WATCH(cuModuleLoadData, given, load(module, image))
}
int cuModuleUnload(Module* module) { WATCH(cuModuleUnload, module, 0) }
int cuModuleGetGlobal_v2(void** address, size_t* size, Module* module, const char* name) {
  int at = 0;
  while (module->variables[at].address && strcmp(module->variables[at].name, name)) at++;
  if (!module->variables[at].address)
    strcpy(module->variables[at].name, name), cuMemAlloc_v2((char**)&module->variables[at].address, 64);
  return *address = module->variables[at].address, *size = 64, 0;
}
int cuModuleGetFunction(Function** found, Module* module, const char* name) {
  Function* function = *found = calloc(1, sizeof *function);
  *function =
      (Function){module, strdup(name), !strcmp(name, "compare_pieces") ? 4 : 1, {0, 8, 16, 24}, {8, 8, 8, 8}};
  if (module->image[0] != ELFMAG0) return 0;
  Elf64_Shdr *text = section(module->image, ".text.", name),
             *infos[] = {section(module->image, ".nv.info.", name), section(module->image, ".nv.info", "")};
  if (!text) return NOT_FOUND;
  for (size_t at = 0; at < text->sh_size; at += 16) {
    const uint16_t* words = (uint16_t*)(module->image + text->sh_offset + at);
    bool cached_store = words[0] == STG && words[5] >> 4 & 7;
    function->cost += cached_store && strstr(name, "hinted") ? 9 : words[0] != NOP;
  }
  for (int index = 0; index < 2; index++)
    for (uint8_t *at = (uint8_t*)module->image + infos[index]->sh_offset, *end = at + infos[index]->sh_size;
         at < end; at += 4 + (at[0] == 4) * *(uint16_t*)(at + 2)) {
      uint32_t* words = (uint32_t*)(at + 4);
      if (at[1] == 0x2f && words[0] == (text->sh_info & 0xffffff)) function->registers = words[1];
      if (at[1] != 0x17) continue;
      int number = words[1] & 0xffff;
      function->offsets[number] = words[1] >> 16, function->sizes[number] = words[2] >> 18;
      if (number >= function->count) function->count = number + 1;
    }
  return 0;
}
int cuFuncGetModule(Module** module, Function* function) { return *module = function->module, 0; }
int cuFuncGetName(const char** name, Function* function) { return *name = function->name, 0; }
int cuFuncGetAttribute(int* value, int attribute, Function* function) {
  return *value = attribute == 4 ? function->registers : attribute == 8 ? 49152 : -1, 0;
}
int cuFuncGetParamInfo(Function* function, size_t index, size_t* offset, size_t* size) {
  return index < (size_t)function->count
             ? (*offset = function->offsets[index], *size = function->sizes[index], 0)
             : INVALID;
}

// Work

static Graph* recording;
static double microseconds;

static void run(const Node* node) {
  Function* function = node->function;
  char **first = node->arguments[0], **second = function->count > 1 ? node->arguments[1] : NULL,
       *text = function->module->image;
  if (!strcmp(function->name, "compare_pieces")) {
    for (size_t at = 0, size = *(size_t*)node->arguments[2]; at < size; at += 16)
      if (memcmp(*first + at, *second + at, 16)) (*(char**)node->arguments[3])[at >> 20] = 1;
    return;
  }
  int* result = (int*)*first;
  if (text[0] != ELFMAG0)
    *result = node->extents[0] * node->extents[3] + atoi(strstr(text, "blocks, threads, ") + 17);
  else
    *result += strstr(function->name, "random")  ? rand()
               : strstr(function->name, "chase") ? **(int**)*second
                                                 : *(int*)*second;
  if (getenv("MOCK_LOG") && text[0] == ELFMAG0)
    printf("ran %s %d %u\n", function->name, function->cost, node->extents[0]), fflush(stdout);
  Activity* activity = &activities[activity_count++ % 4096];
  *activity =
      (Activity){10, .start = 1000 * microseconds + 1, .end = 1000 * (microseconds + function->cost) + 1,
                 .correlation = correlation, .name = function->name};
  memcpy(activity->extents, node->extents, sizeof activity->extents);
  microseconds += function->cost;
}
int cuGraphKernelNodeSetParams_v2(Step* step, const Node* node) {
  for (int at = 0; at < node->function->count; at++)
    step->arguments[at] =
        memmove(step->bytes + node->function->offsets[at], node->arguments[at], node->function->sizes[at]);
  return step->node = *node, step->node.arguments = step->arguments, 0;
}
static int perform(Step step) {
  if (recording) {
    Step* kept = &recording->steps[recording->count++];
    return *kept = step, step.kind == LAUNCH ? cuGraphKernelNodeSetParams_v2(kept, &step.node) : 0;
  }
  if (step.kind == COPY) memcpy(step.to, step.from, step.size);
  if (step.kind == RECORD) *(double*)step.to = microseconds;
  if (step.kind == LAUNCH) run(&step.node);
  return 0;
}
static int launch(Function* function, const unsigned* extents, void** arguments) {
  Step step = {LAUNCH, .node = {function, .arguments = arguments}};
  return memcpy(step.node.extents, extents, sizeof step.node.extents), perform(step);
}

#define EXTENTS unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g
typedef struct {
  Function* function;
  unsigned extents[7];
  void *stream, **arguments, **extra;
} Launch;
int cuLaunchKernel(Function* function, EXTENTS, void* stream, void** arguments, void** extra) {
  Launch given = {function, {a, b, c, d, e, f, g}, stream, arguments, extra};
  WATCH(cuLaunchKernel, given, launch(given.function, given.extents, arguments))
}
int cuLaunchCooperativeKernel(Function* function, EXTENTS, void* stream, void** arguments) {
  Launch given = {function, {a, b, c, d, e, f, g}, stream, arguments};
  WATCH(cuLaunchCooperativeKernel, given, launch(given.function, given.extents, arguments))
}
int cuLaunchKernelEx(unsigned* config, Function* function, void** arguments, void** extra) {
  struct {
    unsigned* config;
    Function* function;
    void **arguments, **extra;
  } given = {config, function, arguments, extra};
  WATCH(cuLaunchKernelEx, given, launch(given.function, given.config, arguments))
}

int cuMemcpyDtoDAsync_v2(char* to, char* from, size_t size) { return perform((Step){COPY, to, from, size}); }
#define COPIES(name) int name(char*, char*, size_t) __attribute__((alias("cuMemcpyDtoDAsync_v2")));
COPIES(cuMemcpyHtoDAsync_v2)
COPIES(cuMemcpyDtoHAsync_v2) COPIES(cuMemcpyDtoH_v2) int cuMemsetD8Async(void* to, char byte, size_t size) {
  return memset(to, byte, size), 0;
}
int cuEventCreate(double** event) { return *event = malloc(sizeof(double)), 0; }
int cuEventRecordWithFlags(char* event) { return perform((Step){RECORD, event}); }
int cuEventElapsedTime(float* milliseconds, double* start, double* end) {
  return *milliseconds = (*end - *start) / 1000, 0;
}

int cuStreamIsCapturing(void* stream, int* status) { return *status = recording != NULL, 0; }
int cuStreamBeginCapture_v2(void* stream) {
  WATCH(cuStreamBeginCapture_v2, stream, (recording = calloc(1, sizeof(Graph)), 0))
}
int cuStreamEndCapture(void* stream, Graph** graph) {
  WATCH(cuStreamEndCapture, stream, (*graph = recording, recording = NULL, 0))
}
int cuGraphGetNodes(Graph* graph, Step** nodes, size_t* count) {
  for (int at = 0; nodes && at < graph->count; at++) nodes[at] = &graph->steps[at];
  return *count = graph->count, 0;
}
int cuGraphNodeGetType(Step* step, int* type) { return *type = step->kind != LAUNCH, 0; }
int cuGraphKernelNodeGetParams_v2(Step* step, Node* node) { return *node = step->node, 0; }
static int replay(Graph* graph) {
  for (int at = 0; at < graph->count; at++) perform(graph->steps[at]);
  return 0;
}
static int instantiate(Graph** executable, Graph* graph) {
  return recording = *executable = calloc(1, sizeof(Graph)), replay(graph), recording = NULL, 0;
}
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph) {
  struct {
    Graph **executable, *graph;
  } given = {executable, graph};
  WATCH(cuGraphInstantiateWithFlags, given, instantiate(executable, graph))
}
int cuGraphLaunch(Graph* graph, void* stream) {
  struct {
    Graph* graph;
    void* stream;
  } given = {graph, stream};
  WATCH(cuGraphLaunch, given, replay(graph))
}
