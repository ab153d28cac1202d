// From the handle in a launch to the kernel's name, its parameters, and the image that it was loaded from.
#include "inject.h"

#include <dlfcn.h>
#include <elf.h>
#include <execinfo.h>
#include <sys/stat.h>

#define FATBIN "\x50\xed\x55\xba"
#define FATBIN_WRAPPER "\xb1\x43\x62\x46"  // the runtime's record, whose second word points to a fatbin
enum { DEEPEST_STACK = 64, COMPUTE_MAJOR = 75, COMPUTE_MINOR = 76 };

static Table images;     // by the handle of a module, a library or a function
static Table libraries;  // those of the handles that are libraries
static Table kernels;  // by function and context; emptied whenever code is unloaded, since handles are reused
static Table known;    // by function, context and image
static Kernel unwanted;

// Whether a file is one of NVIDIA's closed libraries. The supervisor lists how their names start.
static bool is_closed(const char* path) {
  const char *name = basename(path), *start = getenv("SUBPTX_CLOSED_LIBRARIES");
  for (size_t length; start && (length = strcspn(start, ",")); start += length + (start[length] == ','))
    if (!strncmp(name, start, length)) return true;
  return false;
}

static const char* closed_caller(void) {
  void* frames[DEEPEST_STACK];
  Dl_info file;
  for (int count = backtrace(frames, DEEPEST_STACK); count--;)
    if (dladdr(frames[count], &file) && is_closed(file.dli_fname)) return file.dli_fname;
  return NULL;
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

// The driver is not told the size of an image, so it is read from the image's own headers.
static size_t size_of(const char* code) {
  if (!strncmp(code, FATBIN, 4)) return *(const uint16_t*)(code + 6) + *(const uint64_t*)(code + 8);
  if (strncmp(code, ELFMAG, SELFMAG)) return strlen(code);
  const Elf64_Ehdr* header = (const void*)code;
  const Elf64_Shdr* sections = (const void*)(code + header->e_shoff);
  size_t size = larger(header->e_shoff + header->e_shnum * sizeof *sections,
                       header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr));
  for (int index = 0; index < header->e_shnum; index++)
    if (sections[index].sh_type == SHT_PROGBITS)
      size = larger(size, sections[index].sh_offset + sections[index].sh_size);
  return size;
}

static Image* new_image(Handle owner, const char* origin) {
  static int count;
  Image* image = *table_slot(&images, (uint64_t)owner) = calloc(1, sizeof *image);
  image->id = ++count;
  image->origin = strdup(origin ?: "");
  image->closed = is_closed(image->origin);
  return image;
}

void note_image(Handle owner, const char* code) {
  if (!strncmp(code, FATBIN_WRAPPER, 4)) code = ((const char* const*)code)[1];
  Dl_info file;
  bool mapped = dladdr(code, &file);
  Image* image = new_image(owner, mapped ? file.dli_fname : closed_caller());
  if (image->closed) return;
  image->size = size_of(code);
  image->copied = !mapped;  // the program may free it as soon as it is loaded
  image->bytes = mapped ? code : memcpy(malloc(image->size), code, image->size);
}

void note_image_file(Handle owner, const char* path) {
  Image* image = new_image(owner, closed_caller() ?: path);
  struct stat status;
  FILE* file = image->closed || stat(path, &status) ? NULL : fopen(path, "rb");
  if (!file) return;
  char* bytes = malloc(status.st_size);
  image->size = fread(bytes, 1, status.st_size, file);
  image->bytes = bytes, image->copied = true;
  fclose(file);
}

void note_library(Handle library) { *table_slot(&libraries, (uint64_t)library) = library; }

void note_same_image(Handle handle, Handle owner) {
  Image* image = table_get(&images, (uint64_t)owner);
  *table_slot(&images, (uint64_t)handle) = image;
}

void forget_image(Handle owner) {
  Image* image = table_get(&images, (uint64_t)owner);
  free(kernels.slots);
  kernels = (Table){0};
  if (!image) return;
  if (image->copied) free((void*)image->bytes);
  image->bytes = NULL, image->size = image->copied = 0;  // kernels still point to the record itself
  *table_slot(&libraries, (uint64_t)owner) = NULL;
  for (size_t at = 0; at < images.capacity; at++)
    if (images.slots[at].value == image) images.slots[at].value = NULL;
}

// The last resort, for a function that the program got by a way that is not watched.
static Image* search_libraries(Handle function, const char* name) {
  for (size_t at = 0; at < libraries.capacity; at++) {
    Handle library = libraries.slots[at].value, kernel, same;
    Image* image = library ? table_get(&images, (uint64_t)library) : NULL;
    if (image && !image->closed && !driver.cuLibraryGetKernel(&kernel, library, name) &&
        !driver.cuKernelGetFunction(&same, kernel) && same == function)
      return image;
  }
  return NULL;
}

// A launch may name a function of a module, or a kernel of a library, which has a function in each context.
static Kernel* look_up(Handle handle, uint32_t context, bool (*wanted)(const char*)) {
  Handle function = handle, module = NULL, library = NULL;
  const char* name;
  if (driver.cuFuncGetModule(&module, function)) {
    if (driver.cuKernelGetFunction(&function, handle) || driver.cuFuncGetModule(&module, function))
      return &unwanted;
    driver.cuKernelGetLibrary(&library, handle);
  }
  if (driver.cuFuncGetName(&name, function) || (wanted && !wanted(name))) return &unwanted;
  Image* image = table_get(&images, (uint64_t)(library ?: module));
  image = image ?: table_get(&images, (uint64_t)function) ?: search_libraries(function, name);

  uint64_t identity[] = {(uint64_t)function, context, (uint64_t)image, hash_of(name, strlen(name))};
  Kernel** kept = (Kernel**)table_slot(&known, hash_of(identity, sizeof identity));
  if (*kept && image) return *kept;
  static int count;
  Kernel* kernel = *kept = malloc(sizeof *kernel);
  *kernel = (Kernel){++count, strdup(name), image, function, module};
  for (size_t offset, size; !(image && image->closed) &&
                            !driver.cuFuncGetParamInfo(function, kernel->parameters, &offset, &size);) {
    kernel->layout = realloc(kernel->layout, ++kernel->parameters * sizeof *kernel->layout);
    kernel->layout[kernel->parameters - 1].offset = offset;
    kernel->layout[kernel->parameters - 1].size = size;
    kernel->parameter_bytes = larger(kernel->parameter_bytes, offset + size);
  }
  return kernel;
}

Kernel* kernel_of(Handle function, uint32_t context, bool (*wanted)(const char*)) {
  if (!function) return NULL;
  uint64_t key = (uint64_t)function ^ (uint64_t)context << 48;
  Kernel* kernel = table_get(&kernels, key);
  if (!kernel) {
    kernel = look_up(function, context, wanted);
    *table_slot(&kernels, key) = kernel;
  }
  return kernel == &unwanted ? NULL : kernel;
}

// The arguments come as an array of pointers, or in `extra` as one buffer: key 1 is the buffer, and 2 its
// size.
void gather_parameters(Launch* launch, void** arguments, void** extra) {
  const Kernel* kernel = launch->kernel;
  memset(launch->parameters, 0, kernel->parameter_bytes + 8);
  for (int index = 0; arguments && index < kernel->parameters; index++)
    memcpy(launch->parameters + kernel->layout[index].offset, arguments[index], kernel->layout[index].size);
  void* given[3] = {0};
  for (; !arguments && extra && (uintptr_t)extra[0] - 1 < 2; extra += 2)
    given[(uintptr_t)extra[0]] = extra[1];
  if (given[1] && given[2]) {
    size_t size = *(size_t*)given[2];
    memcpy(launch->parameters, given[1], size < kernel->parameter_bytes ? size : kernel->parameter_bytes);
  }
}

// Tell the supervisor of a kernel.
void introduce(const Kernel* kernel) {
  char gpu[256] = "";
  int device = 0, registers = 0, major = 0, minor = 0;
  driver.cuCtxGetDevice(&device);
  driver.cuDeviceGetName(gpu, sizeof gpu, device);
  driver.cuDeviceGetAttribute(&major, COMPUTE_MAJOR, device),
      driver.cuDeviceGetAttribute(&minor, COMPUTE_MINOR, device);
  driver.cuFuncGetAttribute(&registers, REGISTERS, kernel->function);
  const Image* image = kernel->image;
  fprintf(to_supervisor, "kernel %d %d %d %d %d", kernel->id, image ? image->id : 0, image && image->closed,
          registers, 10 * major + minor);
  send_text(kernel->name), send_text(image ? image->origin : ""), send_text(gpu);
  end_message();
}

// The supervisor may ask for the image, and then names the module's variables. Each is answered with its
// place.
void locate_variables(const Kernel* kernel) {
  if (read_number()) {
    fprintf(to_supervisor, "%zu\n", kernel->image->size);
    fwrite(kernel->image->bytes, 1, kernel->image->size, to_supervisor);
    fflush(to_supervisor);
  }
  int count = read_number();
  char** names = calloc(count + 1, sizeof *names);
  for (int index = 0; index < count; index++) names[index] = read_text();
  fputs("variables", to_supervisor);
  for (int index = 0; index < count; index++) {
    Address address;
    size_t size;
    bool found = !driver.cuModuleGetGlobal_v2(&address, &size, kernel->module, names[index]);
    fprintf(to_supervisor, " %llu", found ? (unsigned long long)address : 0);
    free(names[index]);
  }
  free(names);
  end_message();
}
