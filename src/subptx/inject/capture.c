// Capture: count and time every launch, and offer some to the supervisor, which says whether to save them.
#include "inject.h"

#include <dlfcn.h>
#include <stddef.h>
#include <time.h>

enum { CONCURRENT_KERNEL = 10, FORCED = 1, BUFFER_BYTES = 1 << 20 };
enum { MOST_CONFIGURATIONS = 1024, IN_FLIGHT = 1 << 20, REPORT_MILLISECONDS = 100 };

// The start of CUPTI's record of a kernel's run, which every version since the fourth shares.
typedef struct {
  uint32_t kind, unused[3];
  uint64_t start, end, completed;
  uint32_t device, context, stream, grid[3], block[3], static_shared, dynamic_shared, local[2], correlation;
  int64_t grid_id;
  const char* name;
} Activity;

// Launches of one kernel with the same extents and parameters. The supervisor knows them by `id`.
typedef struct Configuration {
  int id;
  uint64_t offered, launches, nanoseconds;  // the last two since they were reported
  struct Configuration* next_changed;
} Configuration;
typedef struct {
  int configurations;
  bool declined;
  Configuration* rest;       // all those past the limit, which are counted together
  unsigned char *all, *any;  // the bits of a launch that are set in all of those, and in any
} KernelState;
// A graph's kernel, to be offered once the graph has run.
typedef struct Node {
  Configuration* configuration;
  struct Node* next;
  Launch launch;
} Node;

static Table configurations, graphs;
static Configuration* changed;
static struct {
  uint32_t correlation;
  Configuration* configuration;
}* in_flight;
static Node* new_nodes;
static __thread bool saving;
static int (*flush_all)(uint32_t), (*next_record)(void*, size_t, Activity**);

static Configuration* new_configuration(void) {
  static int count;
  Configuration* configuration = calloc(1, sizeof *configuration);
  configuration->id = ++count;
  return configuration;
}

static Configuration* widen(KernelState* state, const Launch* launch) {
  const unsigned char* bytes = (const void*)&launch->extents;
  bool wider = false;
  for (size_t at = 0; at < LAUNCH_BYTES(launch); at++) {
    wider |= (state->all[at] & ~bytes[at]) || (bytes[at] & ~state->any[at]);
    state->all[at] &= bytes[at], state->any[at] |= bytes[at];
  }
  if (wider) {
    fprintf(to_supervisor, "widened %d", state->rest->id);
    send_hex(state->all, LAUNCH_BYTES(launch)), send_hex(state->any, LAUNCH_BYTES(launch));
    fputc('\n', to_supervisor);
  }
  return state->rest;
}

static Configuration* configuration_of(const Launch* launch, bool in_graph) {
  Kernel* kernel = launch->kernel;
  if (!kernel->state) introduce(kernel), kernel->state = calloc(1, sizeof(KernelState));
  KernelState* state = kernel->state;
  uint64_t key = hash_of(&launch->extents, LAUNCH_BYTES(launch)) + 2 * kernel->id + in_graph;
  Configuration* configuration = table_get(&configurations, key);
  if (configuration) return configuration;
  if (state->rest) return widen(state, launch);
  configuration = new_configuration();
  fprintf(to_supervisor, "configuration %d %d %d", configuration->id, kernel->id, in_graph);
  send_hex(&launch->extents, LAUNCH_BYTES(launch));
  fputc('\n', to_supervisor);
  if (++state->configurations <= MOST_CONFIGURATIONS)
    return *table_slot(&configurations, key) = configuration;
  state->all = memcpy(malloc(LAUNCH_BYTES(launch)), &launch->extents, LAUNCH_BYTES(launch));
  state->any = memcpy(malloc(LAUNCH_BYTES(launch)), &launch->extents, LAUNCH_BYTES(launch));
  return state->rest = configuration;
}

// A graph's kernels, and those that no watched call launched, are known only by name and extents.
static Configuration* configuration_by_name(const Activity* run) {
  Extents extents = {.shared_bytes = run->dynamic_shared};
  memcpy(&extents, run->grid, sizeof run->grid + sizeof run->block);
  const char* name = run->name ?: "";
  void** slot = table_slot(&configurations, hash_of(name, strlen(name)) ^ hash_of(&extents, sizeof extents));
  if (!*slot) {
    fprintf(to_supervisor, "named %d", ((Configuration*)(*slot = new_configuration()))->id);
    send_text(name), send_hex(&extents, sizeof extents);
    fputc('\n', to_supervisor);
  }
  return *slot;
}

static void give_buffer(void** buffer, size_t* size, size_t* records) {
  *buffer = malloc(*size = BUFFER_BYTES);
  *records = 0;
}

// CUPTI calls this on a thread of its own, perhaps while it holds its locks, so the buffer is only queued.
typedef struct Buffer {
  void* bytes;
  size_t used;
  struct Buffer* next;
} Buffer;
static Buffer* full_buffers;

static void take_buffer(Handle context, uint32_t stream, void* bytes, size_t size, size_t used) {
  Buffer* buffer = malloc(sizeof *buffer);
  *buffer = (Buffer){bytes, used, __atomic_load_n(&full_buffers, __ATOMIC_RELAXED)};
  while (!__atomic_compare_exchange_n(&full_buffers, &buffer->next, buffer, true, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
}

static void count_run(const Activity* run) {
  if (run->kind != CONCURRENT_KERNEL || run->end <= run->start) return;
  size_t place = run->correlation % IN_FLIGHT;
  Configuration* configuration =
      in_flight[place].correlation == run->correlation ? in_flight[place].configuration : NULL;
  configuration = configuration ?: configuration_by_name(run);
  if (!configuration->launches++) configuration->next_changed = changed, changed = configuration;
  configuration->nanoseconds += run->end - run->start;
}

static void report_times(uint32_t flags) {
  flush_all(flags);
  for (Buffer *next, *buffer = __atomic_exchange_n(&full_buffers, NULL, __ATOMIC_ACQUIRE); buffer;
       buffer = next) {
    for (Activity* run = NULL; !next_record(buffer->bytes, buffer->used, &run);) count_run(run);
    next = buffer->next;
    free(buffer->bytes), free(buffer);
  }
  for (; changed; changed = changed->next_changed) {
    fprintf(to_supervisor, "time %d %llu %llu\n", changed->id, (unsigned long long)changed->launches,
            (unsigned long long)changed->nanoseconds);
    changed->launches = changed->nanoseconds = 0;
  }
  fflush(to_supervisor);
}

// So that a crash loses little.
static void report_now_and_then(void) {
  static uint64_t last;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  uint64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1000000;
  if (milliseconds >= last + REPORT_MILLISECONDS) last = milliseconds, report_times(0);
}

// Returns whether the launch's memory has been saved, and snapshot_after must follow.
static bool offer(const Launch* launch, Configuration* configuration) {
  enum { NOT_NOW, NEVER, SAVE };
  KernelState* state = launch->kernel->state;
  uint64_t count = ++configuration->offered;
  // Reading memory would spoil a graph that another stream is recording.
  if (state->declined || configuration == state->rest || count & (count - 1) || capturing_streams)
    return false;
  int carveout = -1;
  driver.cuFuncGetAttribute(&carveout, CARVEOUT, launch->kernel->function);
  fprintf(to_supervisor, "offer %d %llu %d", configuration->id, (unsigned long long)count, carveout);
  end_message();
  uint64_t answer = read_number();
  state->declined = answer == NEVER;
  if (answer != SAVE) return false;
  locate_variables(launch->kernel);
  return snapshot_before(launch);
}

static Handle before_launch(Launch* launch, uint32_t correlation) {
  Configuration* configuration = configuration_of(launch, false);
  in_flight[correlation % IN_FLIGHT].correlation = correlation;
  in_flight[correlation % IN_FLIGHT].configuration = configuration;
  report_now_and_then();
  if ((saving = offer(launch, configuration))) lock();  // no other thread launches until this one has run
  return NULL;
}

static void after_launch(bool succeeded) {
  if (!saving) return;
  saving = false;
  snapshot_after(succeeded);
  report_times(0);
  unlock();
}

static Handle graph_node(Launch* launch) {
  size_t size = offsetof(Node, launch.extents) + LAUNCH_BYTES(launch) + 8;
  Node* node = malloc(size);
  memcpy(&node->launch, launch, size - offsetof(Node, launch));
  node->configuration = configuration_of(launch, true), node->next = new_nodes;
  new_nodes = node;
  return NULL;
}

static void free_nodes(Node* node) {
  for (Node* next; node; node = next) next = node->next, free(node);
}

static void graph_made(Handle executable) {
  Node** kept = (Node**)table_slot(&graphs, (uint64_t)executable ?: 1);
  free_nodes(*kept);
  *kept = new_nodes, new_nodes = NULL;
}

// Memory cannot be read between a graph's nodes, so its kernels are saved with what the first run leaves.
static void graph_launched(Handle executable, Handle stream) {
  Node* nodes = capturing_streams ? NULL : table_get(&graphs, (uint64_t)executable);
  if (nodes && wait_for(stream)) {
    report_times(0);
    for (Node* node = nodes; node; node = node->next)
      if (node->launch.stream = stream, offer(&node->launch, node->configuration)) snapshot_after(false);
    free_nodes(nodes);
    *table_slot(&graphs, (uint64_t)executable) = NULL;
  }
  report_now_and_then();
}

static void finish(void) {
  lock();
  report_times(FORCED);
  unlock();
}

static bool start(void* cupti) {
  int (*enable)(int) = dlsym(cupti, "cuptiActivityEnable");
  int (*set_buffers)(void*, void*) = dlsym(cupti, "cuptiActivityRegisterCallbacks");
  flush_all = dlsym(cupti, "cuptiActivityFlushAll");
  next_record = dlsym(cupti, "cuptiActivityGetNextRecord");
  in_flight = calloc(IN_FLIGHT, sizeof *in_flight);
  return enable && set_buffers && flush_all && next_record && !set_buffers(give_buffer, take_buffer) &&
         !enable(CONCURRENT_KERNEL);
}

const Mode capture_mode = {start,      NULL,       before_launch,  after_launch,
                           graph_node, graph_made, graph_launched, finish};
