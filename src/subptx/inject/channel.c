// The socket to the supervisor, a hash function and a hash table.
#include "inject.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

FILE *to_supervisor, *from_supervisor;
static int channel;
static pid_t owner;

// A supervisor that is gone must not end the program with SIGPIPE, and a forked child must stay silent.
static ssize_t write_all(void* cookie, const char* bytes, size_t size) {
  for (size_t done = 0; done < size && getpid() == owner;) {
    ssize_t sent = send(channel, bytes + done, size - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) break;
    done += sent > 0 ? sent : 0;
  }
  return size;
}

static ssize_t read_some(void* cookie, char* bytes, size_t size) {
  return TEMP_FAILURE_RETRY(read(channel, bytes, size));
}

bool connect_to(const char* path) {
  struct sockaddr_un address = {AF_UNIX};
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(channel, (struct sockaddr*)&address, sizeof address)) return false;
  owner = getpid();
  to_supervisor = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_all});
  from_supervisor = fopencookie(NULL, "r", (cookie_io_functions_t){.read = read_some});
  return true;
}

// Bytes are an x and then their digits, so that none are a word too.
void send_hex(const void* bytes, size_t size) {
  fputs(" x", to_supervisor);
  for (const unsigned char* byte = bytes; size--; byte++) {
    putc_unlocked("0123456789abcdef"[*byte >> 4], to_supervisor);
    putc_unlocked("0123456789abcdef"[*byte & 15], to_supervisor);
  }
}

void send_text(const char* text) { send_hex(text, text ? strlen(text) : 0); }

void end_message(void) {
  fputc('\n', to_supervisor);
  fflush(to_supervisor);
}

uint64_t read_number(void) {
  unsigned long long number;
  return fscanf(from_supervisor, "%llu", &number) == 1 ? number : 0;
}

// The supervisor sends a length, a space, and so many bytes.
char* read_text(void) {
  size_t size = read_number();
  char* text = calloc(size + 1, 1);
  fgetc(from_supervisor);
  if (fread(text, 1, size, from_supervisor) != size) text[0] = 0;
  return text;
}

static uint64_t stir(uint64_t state, uint64_t word) {
  state = (state ^ word) * 0x9e3779b97f4a7c15;
  return (state ^ state >> 29) * 0xd6e8feb86659fd93;
}

// It tells pieces of memory apart, at the speed of memory. It is not meant to withstand an adversary.
__attribute__((visibility("default"))) void subptx_digest(const void* bytes, size_t size,
                                                          uint64_t digest[2]) {
  uint64_t lanes[4] = {1, 2, 3, 4}, words[4];
  for (size_t at = 0; at < size; at += sizeof words) {
    if (size - at >= sizeof words) memcpy(words, (const char*)bytes + at, sizeof words);
    else memcpy(memset(words, 0, sizeof words), (const char*)bytes + at, size - at);
    for (int lane = 0; lane < 4; lane++)
      lanes[lane] = stir(lanes[lane] << 23 | lanes[lane] >> 41, words[lane]);
  }
  digest[0] = size, digest[1] = ~size;
  for (int lane = 0; lane < 4; lane++) {
    digest[0] = stir(digest[0], lanes[lane]);
    digest[1] = stir(digest[1], lanes[3 - lane]);
  }
}

uint64_t hash_of(const void* bytes, size_t size) {
  uint64_t digest[2];
  subptx_digest(bytes, size, digest);
  return digest[0] ?: 1;
}

static struct Slot* find(const Table* table, uint64_t key) {
  size_t at = stir(0, key) >> 20;
  while (table->slots[at &= table->capacity - 1].key && table->slots[at].key != key) at++;
  return &table->slots[at];
}

void* table_get(const Table* table, uint64_t key) { return table->count ? find(table, key)->value : NULL; }

void** table_slot(Table* table, uint64_t key) {
  if (2 * table->count >= table->capacity) {
    Table larger = {table->count, 2 * table->capacity ?: 64};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    for (size_t at = 0; at < table->capacity; at++)
      if (table->slots[at].key) *find(&larger, table->slots[at].key) = table->slots[at];
    free(table->slots);
    *table = larger;
  }
  struct Slot* slot = find(table, key);
  table->count += !slot->key;
  slot->key = key;
  return &slot->value;
}
