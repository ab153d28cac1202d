// Saving the memory that a launch can reach: from its parameters and its module's variables, along every
// pointer.
//
// Any aligned word that lies in an allocation counts as a pointer. The driver says where allocations lie, so
// it does not matter which allocator made them. Memory is stored in chunks, each in a file named after its
// digest.
#include "inject.h"

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

enum { CHUNK_BYTES = 4 << 20, NOT_READY = 600, PATIENCE_SECONDS = 30, HOST_MEMORY = 1, MISSES = 1 << 16 };
enum { COPY_BYTES = 16 * CHUNK_BYTES };  // each copy may have to wait for other processes
enum { ADDRESS_BITS = 47, ZONE_BITS = 32, SMALLEST_ALLOCATION = 256 };

typedef struct {
  Address start;
  size_t size;
} Region;

static Region* regions;
static size_t region_count;
static Handle stream;
static char* folder;
static int64_t allowance;  // the bytes that may still be written
static const char* failure;
static char* copy;
static bool zones[1 << (ADDRESS_BITS - ZONE_BITS)];  // where the process has anything mapped
static Address misses[MISSES];

// A kernel may be waiting for something that the program has yet to do, so this never waits for ever.
bool wait_for(Handle waited) {
  int status;
  for (time_t end = time(NULL) + PATIENCE_SECONDS;
       (status = driver.cuStreamQuery(waited)) == NOT_READY && time(NULL) < end;)
    usleep(50);
  return !status;
}

// The driver reserves its addresses in the process too, which rules out most words without asking it.
static void find_zones(void) {
  FILE* maps = fopen("/proc/self/maps", "re");
  memset(zones, !maps, sizeof zones);
  memset(misses, 0, sizeof misses);
  for (unsigned long long start, end; maps && fscanf(maps, "%llx-%llx%*[^\n]", &start, &end) == 2;)
    for (uint64_t zone = start >> ZONE_BITS; zone <= end >> ZONE_BITS && zone < sizeof zones; zone++)
      zones[zone] = true;
  zones[0] = false;
  if (maps) fclose(maps);
}

static void add_region(Address start, size_t size) {
  regions = realloc(regions, ++region_count * sizeof *regions);
  regions[region_count - 1] = (Region){start, size};
}

// Add the allocation that a word points into. Returns false if that is the host's memory.
static bool follow(Address word) {
  for (size_t index = region_count; index--;)
    if (word - regions[index].start < regions[index].size) return true;
  Address granule = word / SMALLEST_ALLOCATION, start, range = 0, next;
  size_t size, range_size = 0, more;
  unsigned type = 0, managed = 0;
  if (misses[granule % MISSES] == granule) return true;
  bool known = !driver.cuPointerGetAttribute(&type, MEMORY_TYPE, word);
  if (known) driver.cuPointerGetAttribute(&managed, IS_MANAGED, word);
  if (known && type == HOST_MEMORY && !managed) return false;
  if (!known || driver.cuMemGetAddressRange_v2(&start, &size, word)) {
    // A word just past an allocation's end must not hide the pointers into it.
    if (driver.cuMemGetAddressRange_v2(&start, &size, granule * SMALLEST_ALLOCATION))
      misses[granule % MISSES] = granule;
    return true;
  }
  // With virtual memory, an array can run on through neighbouring mappings of one reserved range.
  driver.cuPointerGetAttribute(&range, RANGE_START, word);
  driver.cuPointerGetAttribute(&range_size, RANGE_SIZE, word);
  while (start - range - 1 < range_size && !driver.cuMemGetAddressRange_v2(&next, &more, start - 1) &&
         next < start)
    size += start - next, start = next;
  while (start + size - range < range_size && !driver.cuMemGetAddressRange_v2(&next, &more, start + size) &&
         next + more > start + size)
    size = next + more - start;
  add_region(start, size);
  return true;
}

static bool follow_all(const uint64_t* words, size_t size) {
  bool on_device = true;
  for (size_t index = 0; index < size / sizeof *words; index++)
    if (!(words[index] >> ADDRESS_BITS) && zones[words[index] >> ZONE_BITS])
      on_device &= follow(words[index]);
  return on_device;
}

static void store(const char* name, const void* chunk, size_t size) {
  char path[4200], draft[4200];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  snprintf(draft, sizeof draft, "%s/%s.%d", folder, name, getpid());
  if (!access(path, F_OK)) return;
  if ((allowance -= size) < 0) {
    failure = "limit";
    return;
  }
  int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (file < 0 || write(file, chunk, size) != (ssize_t)size || rename(draft, path))
    failure = "disk", unlink(draft);
  if (file >= 0) close(file);
}

// Send a region's digests. Before the launch, also store its chunks and follow the pointers in them.
static void read_region(const char* word, Region region, bool before) {
  fprintf(to_supervisor, "%s %llu %zu", word, (unsigned long long)region.start, region.size);
  for (size_t at = 0; at < region.size && !failure; at += CHUNK_BYTES) {
    size_t size = region.size - at < CHUNK_BYTES ? region.size - at : CHUNK_BYTES;
    size_t ahead = region.size - at < COPY_BYTES ? region.size - at : COPY_BYTES;
    const void* chunk = copy + at % COPY_BYTES;
    uint64_t digest[2];
    char name[33];
    if (chunk == copy && (driver.cuMemcpyDtoHAsync_v2(copy, region.start + at, ahead, stream) ||
                          driver.cuStreamSynchronize(stream))) {
      failure = "unreadable";
      break;
    }
    subptx_digest(chunk, size, digest);
    sprintf(name, "%016llx%016llx", (unsigned long long)digest[0], (unsigned long long)digest[1]);
    fprintf(to_supervisor, " %s", name);
    if (before) store(name, chunk, size), follow_all(chunk, size);
  }
  fputc('\n', to_supervisor);
}

static void end_snapshot(void) {
  fprintf(to_supervisor, "end %s", failure ?: "saved");
  end_message();
  free(folder);
}

// The supervisor sends the folder, the allowance, and the variables to save.
bool snapshot_before(const Launch* launch) {
  folder = read_text(), allowance = read_number();
  region_count = 0, stream = launch->stream, failure = NULL;
  for (size_t count = read_number(); count--;) {
    Address start = read_number();
    add_region(start, read_number());
  }
  copy = copy ?: malloc(COPY_BYTES);
  find_zones();
  if (!folder[0]) failure = "declined";
  else if (!wait_for(stream)) failure = "busy";
  else if (!follow_all((const uint64_t*)launch->parameters, launch->kernel->parameter_bytes))
    failure = "host";
  for (size_t index = 0; index < region_count && !failure; index++)
    read_region("before", regions[index], true);
  if (failure) end_snapshot();
  return !failure;
}

// If the kernel ran, the digests of what it left let a replay be verified.
void snapshot_after(bool ran) {
  if (ran && !wait_for(stream)) failure = "unfinished";
  for (size_t index = 0; ran && index < region_count && !failure; index++)
    read_region("after", regions[index], false);
  end_snapshot();
}
