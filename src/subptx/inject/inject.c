// The entry point, and the driver calls that are watched through CUPTI's callbacks.
#include "inject.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

enum {
  DRIVER_DOMAIN = 1,
  LAST_CALLBACK = 2048,
  ALREADY_SUBSCRIBED = 39,
  KERNEL_NODE = 0,
  CHILD_GRAPH_NODE = 4
};
#define PER_THREAD_STREAM ((Handle)2)

typedef struct {
  int exiting;
  const char* name;
  void* parameters;
  int* result;
  const char* symbol;
  Handle context;
  uint32_t context_id;
  uint64_t* carried;  // from the entry of a call to its exit
  uint32_t correlation;
} Call;

struct Driver driver;
int capturing_streams;
uint64_t frees;
bool memory_aliased;

static const Mode* mode;
static pid_t process;
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static __thread bool inside;  // our own driver calls are not watched
static Launch launch;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }

static bool succeeded(const Call* call) { return call->exiting && !*call->result; }
static Handle argument(const Call* call, int position) { return ((Handle*)call->parameters)[position]; }
static Handle result(const Call* call) { return *(Handle*)argument(call, 0); }

static Handle stream_of(const Call* call, Handle stream) {
  return stream || !strstr(call->name, "_ptsz") ? stream : PER_THREAD_STREAM;
}

static bool describe(const Call* call, Handle function, const Extents* extents, void** arguments,
                     void** extra) {
  if (!(launch.kernel = kernel_of(function, call->context_id, mode->wants))) return false;
  launch.extents = *extents;
  launch.cluster[0] = launch.cluster[1] = launch.cluster[2] = launch.cooperative = 0;
  gather_parameters(&launch, arguments, extra);
  return true;
}

// CUPTI passes the record from which the driver then reads the call's parameters, so writing to it takes
// effect.
static bool replaced(const Call* call, Handle* function, Handle stream) {
  int recorded = 0;
  launch.stream = stream_of(call, stream);
  if (capturing_streams && (driver.cuStreamIsCapturing(launch.stream, &recorded) || recorded)) return false;
  Handle other = mode->before_launch(&launch, call->correlation);
  if (other) *function = other;
  return other;
}

static void after_launch(const Call* call) {
  if (mode->after_launch) mode->after_launch(succeeded(call));
}

static void on_launch(const Call* call) {
  struct {
    Handle function;
    Extents extents;
    Handle stream;
    void **arguments, **extra;
  }* given = call->parameters;
  if (call->exiting) return after_launch(call);
  bool cooperative = call->name[sizeof "cuLaunch" - 1] == 'C';
  if (!describe(call, given->function, &given->extents, given->arguments, cooperative ? NULL : given->extra))
    return;
  launch.cooperative = cooperative;
  if (replaced(call, &given->function, given->stream)) given->extents = launch.extents;
}

static void on_launch_with_attributes(const Call* call) {
  typedef struct {
    Extents extents;
    Handle stream;
    LaunchAttribute* attributes;
    unsigned count;
  } Config;
  static __thread Config changed;  // the program's own is not ours to write to
  struct {
    const Config* config;
    Handle function;
    void **arguments, **extra;
  }* given = call->parameters;
  if (call->exiting) return after_launch(call);
  if (!given->config ||
      !describe(call, given->function, &given->config->extents, given->arguments, given->extra))
    return;
  for (unsigned index = 0; index < given->config->count; index++) {
    const LaunchAttribute* attribute = &given->config->attributes[index];
    if (attribute->id == COOPERATIVE) launch.cooperative = attribute->value[0] != 0;
    if (attribute->id == CLUSTER) memcpy(launch.cluster, attribute->value, sizeof launch.cluster);
  }
  if (!replaced(call, &given->function, given->config->stream)) return;
  changed = *given->config, changed.extents = launch.extents;
  given->config = &changed;
}

// A node has another function only while its graph is being made executable, so the program never sees that.
typedef struct Swap {
  Handle node;
  NodeParameters original;
  const Kernel* kernel;
  struct Swap* next;
  char parameters[];
} Swap;

static int set_function(Swap* swap, Handle function) {
  const Kernel* kernel = swap->kernel;
  void* arguments[kernel->parameters + 1];
  for (int index = 0; index < kernel->parameters; index++)
    arguments[index] = swap->parameters + kernel->layout[index].offset;
  NodeParameters changed = swap->original;
  changed.arguments = arguments, changed.extra = NULL;
  if (function) changed.function = function, changed.kernel = NULL, changed.extents = launch.extents;
  return driver.cuGraphKernelNodeSetParams_v2(swap->node, &changed);
}

static void visit_node(const Call* call, Handle node, Swap** swaps) {
  NodeParameters given = {0};
  uint32_t value[16] = {0};
  if (driver.cuGraphKernelNodeGetParams_v2(node, &given)) return;
  if (!driver.cuGraphKernelNodeGetAttribute(node, DEVICE_UPDATABLE, value) && value[0]) return;
  if (!describe(call, given.function ?: given.kernel, &given.extents, given.arguments, given.extra)) return;
  if (!driver.cuGraphKernelNodeGetAttribute(node, COOPERATIVE, value)) launch.cooperative = value[0] != 0;
  if (!driver.cuGraphKernelNodeGetAttribute(node, CLUSTER, value))
    memcpy(launch.cluster, value, sizeof launch.cluster);
  Handle function = mode->graph_node(&launch);
  if (!function) return;
  Swap* swap = malloc(sizeof *swap + launch.kernel->parameter_bytes);
  *swap = (Swap){node, given, launch.kernel, *swaps};
  memcpy(swap->parameters, launch.parameters, launch.kernel->parameter_bytes);
  set_function(*swaps = swap, function);
}

static void visit_graph(const Call* call, Handle graph, Swap** swaps) {
  size_t count = 0;
  if (driver.cuGraphGetNodes(graph, NULL, &count) || !count) return;
  Handle *nodes = calloc(count, sizeof *nodes), child;
  driver.cuGraphGetNodes(graph, nodes, &count);
  for (size_t index = 0; index < count; index++) {
    int type = -1;
    driver.cuGraphNodeGetType(nodes[index], &type);
    if (type == KERNEL_NODE) visit_node(call, nodes[index], swaps);
    if (type == CHILD_GRAPH_NODE && !driver.cuGraphChildGraphNodeGetGraph(nodes[index], &child))
      visit_graph(call, child, swaps);
  }
  free(nodes);
}

// Instantiating a graph, or updating an executable graph from one. The graph is the second parameter of both.
static void on_graph(const Call* call) {
  Swap** swaps = (Swap**)call->carried;
  if (!call->exiting) {
    *swaps = NULL;
    return visit_graph(call, argument(call, 1), swaps);
  }
  for (Swap* swap; (swap = *swaps); free(swap)) {
    set_function(swap, NULL);
    *swaps = swap->next;
  }
  bool update = strstr(call->name, "Update");
  if (mode->graph_made) mode->graph_made(!succeeded(call) ? NULL : update ? argument(call, 0) : result(call));
}

static void on_graph_launch(const Call* call) {
  if (succeeded(call) && mode->graph_launched)
    mode->graph_launched(argument(call, 0), stream_of(call, argument(call, 1)));
}

static void on_load(const Call* call) {
  if (!succeeded(call)) return;
  bool file = !strcmp(call->name, "cuModuleLoad") || strstr(call->name, "File");
  (file ? note_image_file : note_image)(result(call), argument(call, 1));
  if (strstr(call->name, "Library")) note_library(result(call));
}

static void on_module_of_library(const Call* call) {
  if (succeeded(call)) note_same_image(result(call), argument(call, 1));
}

static void on_function_of_kernel(const Call* call) {
  Handle library;
  if (succeeded(call) && !driver.cuKernelGetLibrary(&library, argument(call, 1)))
    note_same_image(result(call), library);
}

static void on_unload(const Call* call) {
  if (!call->exiting) forget_image(argument(call, 0));
}

static void on_begin_capture(const Call* call) { capturing_streams += call->exiting ? -!succeeded(call) : 1; }
static void on_end_capture(const Call* call) { capturing_streams -= succeeded(call) && capturing_streams; }
static void on_free(const Call* call) { frees++; }

static void on_map(const Call* call) {
  static Table mapped;
  if (call->exiting) return;
  void** seen = table_slot(&mapped, (uint64_t)argument(call, 3) ?: 1);
  memory_aliased |= *seen != NULL;
  *seen = &mapped;
  frees++;
}

// A name stands for its versions too, such as NAME_v2 and NAME_ptsz.
static const struct {
  const char* name;
  void (*handler)(const Call*);
} watched[] = {
    {"cuLaunchKernel", on_launch},
    {"cuLaunchCooperativeKernel", on_launch},
    {"cuLaunchKernelEx", on_launch_with_attributes},
    {"cuGraphInstantiate", on_graph},
    {"cuGraphInstantiateWithFlags", on_graph},
    {"cuGraphInstantiateWithParams", on_graph},
    {"cuGraphExecUpdate", on_graph},
    {"cuGraphLaunch", on_graph_launch},
    {"cuModuleLoad", on_load},
    {"cuModuleLoadData", on_load},
    {"cuModuleLoadDataEx", on_load},
    {"cuModuleLoadFatBinary", on_load},
    {"cuLibraryLoadData", on_load},
    {"cuLibraryLoadFromFile", on_load},
    {"cuLibraryGetModule", on_module_of_library},
    {"cuKernelGetFunction", on_function_of_kernel},
    {"cuModuleUnload", on_unload},
    {"cuLibraryUnload", on_unload},
    {"cuStreamBeginCapture", on_begin_capture},
    {"cuStreamBeginCaptureToGraph", on_begin_capture},
    {"cuStreamEndCapture", on_end_capture},
    {"cuMemFree", on_free},
    {"cuMemFreeAsync", on_free},
    {"cuMemFreeHost", on_free},
    {"cuMemUnmap", on_free},
    {"cuMemMap", on_map},
};
static void (*handlers[LAST_CALLBACK])(const Call*);

static void on_call(void* unused, int domain, uint32_t id, const Call* call) {
  if (inside || domain != DRIVER_DOMAIN || id >= LAST_CALLBACK || !handlers[id]) return;
  if (call->exiting && !mode->after_launch &&
      (handlers[id] == on_launch || handlers[id] == on_launch_with_attributes))
    return;
  lock();
  inside = true;
  handlers[id](call);
  inside = false;
  unlock();
}

static void finish(void) {
  if (getpid() == process && mode->finish) mode->finish();
}

// Returns why the program cannot be watched, or null.
static const char* subscribe(void) {
  // Two copies of CUPTI do not get on, so one that the program has loaded comes first.
  void* cupti =
      dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD) ?: dlopen("libcupti.so.12", RTLD_NOW | RTLD_NOLOAD);
  if (!cupti && !(cupti = dlopen(getenv("SUBPTX_CUPTI"), RTLD_NOW))) return dlerror();
  int (*start)(Handle*, void*, void*) = dlsym(cupti, "cuptiSubscribe");
  int (*name_of)(int, uint32_t, const char**) = dlsym(cupti, "cuptiGetCallbackName");
  int (*enable)(uint32_t, Handle, int, uint32_t) = dlsym(cupti, "cuptiEnableCallback");
  Handle subscriber;
  int error = start && name_of && enable ? start(&subscriber, on_call, NULL) : -1;
  if (error)
    return error == ALREADY_SUBSCRIBED ? "another CUPTI client, such as a profiler, is attached"
                                       : "CUPTI refused to start";
  if (mode->start && !mode->start(cupti)) return "CUPTI cannot time kernels here";
  for (uint32_t id = 0; id < LAST_CALLBACK; id++) {
    const char* name;
    if (name_of(DRIVER_DOMAIN, id, &name) || !name) continue;
    for (size_t row = 0; row < sizeof watched / sizeof *watched; row++)
      if (strlen(watched[row].name) == strcspn(name, "_") &&
          !strncmp(watched[row].name, name, strcspn(name, "_"))) {
        handlers[id] = watched[row].handler;
        enable(1, subscriber, DRIVER_DOMAIN, id);
      }
  }
  return NULL;
}

__attribute__((visibility("default"))) int InitializeInjection(void) {
  const char *socket = getenv("SUBPTX_SOCKET"), *failure = NULL;
  if (mode || !socket || !connect_to(socket)) return 1;
  process = getpid();
  mode = read_number() ? &exec_mode : &capture_mode;
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name, ...) \
  if (!(driver.name = dlsym(library, #name))) failure = "the driver is too old: it lacks " #name;
  DRIVER_FUNCTIONS(FIND)
  inside = true;
  failure = failure ?: subscribe();
  inside = false;
  fputs("started", to_supervisor);
  send_text(failure);
  end_message();
  if (!failure) atexit(finish);
  return 1;
}
