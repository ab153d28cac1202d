// Exec: run a tuned build in a kernel's place, wherever the launch passes that build's guard.
#include "inject.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
  uint32_t index, mask, value;
} Test;  // of one word of the launch
typedef struct {
  uint32_t offset, written;
  Address last;
} Pointer;
typedef struct {
  Address to, from;
  size_t size;
} Copy;

typedef struct {
  Handle function;
  uint32_t max_threads, shared_limit;
  uint32_t axis, times, over;  // the grid is scaled along that axis, rounding up
  uint32_t threads;            // of a block, or 0 to keep the program's
  int tests, pointers, copies;
  Test* test;
  Pointer* pointer;     // no written one may share an allocation with any other
  Copy* copy;           // of the original module's __constant__ variables into this one's
  uint64_t checked_at;  // 1 more than `frees` when the pointers last passed
} Winner;

// The counters lie in a file that the supervisor shares, so they outlast a crash.
typedef struct {
  uint64_t substituted, missed, nodes_substituted, nodes_missed;
} Counters;
typedef struct {
  int count;
  Winner* winners;
  Counters* counters;
} KernelState;

static Table names;
static Counters* counters;

static bool start(void* cupti) {
  char* path = read_text();
  int file = open(path, O_RDWR | O_CLOEXEC);
  counters = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file), free(path);
  for (size_t count = read_number(); count--;) {
    char* name = read_text();
    *table_slot(&names, hash_of(name, strlen(name))) = name;
  }
  return counters != MAP_FAILED;
}

static bool wants(const char* name) { return table_get(&names, hash_of(name, strlen(name))); }

// Returns the driver's error, or 0.
static int load_winner(Winner* winner, const Kernel* kernel) {
  char *image = read_text(), *name = read_text();
  Handle module = NULL;
  int error =
      driver.cuModuleLoadData(&module, image) ?: driver.cuModuleGetFunction(&winner->function, module, name);
  free(image), free(name);
  winner->max_threads = read_number(), winner->axis = read_number();
  winner->times = read_number(), winner->over = read_number(), winner->threads = read_number();
  winner->test = calloc((winner->tests = read_number()) + 1, sizeof(Test));
  for (Test* test = winner->test; test < winner->test + winner->tests; test++)
    test->index = read_number(), test->mask = read_number(), test->value = read_number();
  winner->pointer = calloc((winner->pointers = read_number()) + 1, sizeof(Pointer));
  for (Pointer* pointer = winner->pointer; pointer < winner->pointer + winner->pointers; pointer++)
    pointer->offset = read_number(), pointer->written = read_number();
  winner->copy = calloc((winner->copies = read_number()) + 1, sizeof(Copy));
  for (Copy* copy = winner->copy; copy < winner->copy + winner->copies; copy++) {
    size_t size;
    name = read_text(), copy->from = read_number(), copy->size = read_number();
    error = error ?: driver.cuModuleGetGlobal_v2(&copy->to, &size, module, name);
    free(name);
  }
  int value;
  for (int attribute = CARVEOUT; !error && attribute <= NON_PORTABLE_CLUSTER;
       attribute += NON_PORTABLE_CLUSTER - CARVEOUT)
    if (!driver.cuFuncGetAttribute(&value, attribute, kernel->function))
      driver.cuFuncSetAttribute(winner->function, attribute, value);
  return error;
}

static KernelState* load_winners(const Kernel* kernel) {
  KernelState* state = calloc(1, sizeof *state);
  introduce(kernel);
  locate_variables(kernel);
  state->counters = counters + read_number();
  state->winners = calloc((state->count = read_number()) + 1, sizeof(Winner));
  int error = 0;
  for (int index = 0; index < state->count; index++)
    error = load_winner(&state->winners[index], kernel) ?: error;
  fprintf(to_supervisor, "loaded %d", error);
  end_message();
  if (error) state->count = 0;
  return state;
}

static bool are_apart(Winner* winner, const Launch* launch) {
  Address starts[winner->pointers];
  bool same = winner->checked_at == frees + 1;
  for (Pointer* pointer = winner->pointer; pointer < winner->pointer + winner->pointers; pointer++) {
    Address address;
    memcpy(&address, launch->parameters + pointer->offset, sizeof address);
    same &= address == pointer->last;
    pointer->last = address;
  }
  if (same) return true;
  winner->checked_at = 0;
  for (int index = 0; index < winner->pointers; index++) {
    const Pointer* pointer = &winner->pointer[index];
    starts[index] = 0;
    if (memory_aliased ||
        (pointer->last && driver.cuPointerGetAttribute(&starts[index], RANGE_START, pointer->last)))
      return false;
    for (int other = 0; other < index; other++)
      if (starts[index] && starts[other] == starts[index] &&
          (pointer->written || winner->pointer[other].written))
        return false;
  }
  winner->checked_at = frees + 1;
  return true;
}

// The winner may take as much shared memory as the program has allowed the original.
static bool has_shared_memory(Winner* winner, const Launch* launch) {
  int limit;
  if (launch->extents.shared_bytes <= winner->shared_limit) return true;
  if (driver.cuFuncGetAttribute(&limit, MAX_DYNAMIC_SHARED, launch->kernel->function) ||
      (uint32_t)limit < launch->extents.shared_bytes ||
      driver.cuFuncSetAttribute(winner->function, MAX_DYNAMIC_SHARED, limit))
    return false;
  winner->shared_limit = limit;
  return true;
}

static bool passes(Winner* winner, const Launch* launch) {
  const uint32_t *words = (const uint32_t*)&launch->extents, *block = launch->extents.block;
  for (const Test* test = winner->test; test < winner->test + winner->tests; test++)
    if ((words[test->index] & test->mask) != test->value) return false;
  return (uint64_t)block[0] * block[1] * block[2] <= winner->max_threads &&
         (!winner->pointers || are_apart(winner, launch)) && has_shared_memory(winner, launch);
}

// The original's constants may have changed in any way, so they are copied before each launch, in its stream.
static bool copy_constants(const Winner* winner, Handle stream) {
  for (const Copy* copy = winner->copy; copy < winner->copy + winner->copies; copy++)
    if (driver.cuMemcpyDtoDAsync_v2(copy->to, copy->from, copy->size, stream)) return false;
  return true;
}

static void reshape(Extents* extents, const Winner* winner) {
  uint32_t* extent = &extents->grid[winner->axis];
  *extent = ((uint64_t)*extent * winner->times + winner->over - 1) / winner->over;
  if (winner->threads) extents->block[0] = winner->threads, extents->block[1] = extents->block[2] = 1;
}

static Handle choose(Launch* launch, bool in_graph) {
  KernelState* state = launch->kernel->state = launch->kernel->state ?: load_winners(launch->kernel);
  if (!state->count) return NULL;
  Handle function = NULL;
  for (Winner* winner = state->winners; !function && winner < state->winners + state->count; winner++)
    if (passes(winner, launch) && (in_graph ? !winner->copies : copy_constants(winner, launch->stream))) {
      function = winner->function;
      reshape(&launch->extents, winner);
    }
  __atomic_fetch_add(&state->counters->substituted + 2 * in_graph + !function, 1, __ATOMIC_RELAXED);
  return function;
}

static Handle before_launch(Launch* launch, uint32_t correlation) { return choose(launch, false); }
static Handle graph_node(Launch* launch) { return choose(launch, true); }

const Mode exec_mode = {start, wants, before_launch, NULL, graph_node};
