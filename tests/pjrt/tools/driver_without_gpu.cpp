// Stands in for libcuda.so.1. cuDNN can build its attention kernels for a described GPU, but first
// wants a driver to load them into. This one has no device and runs nothing.

#include <dlfcn.h>

namespace {

constexpr int kSuccess = 0;
constexpr int kNoDevice = 100;

int refuse() { return kNoDevice; }

int give_handle(void** handle) {
  static char anything = 0;
  *handle = &anything;
  return kSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#define SUCCEEDS(name) \
  int name() { return kSuccess; }
#define REFUSES(name) \
  int name() { return refuse(); }

extern "C" {

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return kSuccess;
}

int cuDeviceGetCount(int* count) {
  *count = 0;
  return kSuccess;
}

int cuGetErrorString(int /*error*/, const char** message) {
  *message = "this driver has no GPU";
  return kSuccess;
}

int cuLibraryLoadData(void** library) { return give_handle(library); }
int cuLibraryGetKernel(void** kernel) { return give_handle(kernel); }

int cuGetProcAddress_v2(const char* name, void** function, int /*version*/, long /*flags*/,
                        int* status) {
  static void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(refuse);
  if (status != nullptr) *status = kSuccess;
  return kSuccess;
}

SUCCEEDS(cuKernelGetAttribute)
SUCCEEDS(cuKernelSetAttribute)
SUCCEEDS(cuLibraryLoadFromFile)
SUCCEEDS(cuLibraryUnload)

REFUSES(cuCtxGetCurrent)
REFUSES(cuCtxGetLimit)
REFUSES(cuCtxPopCurrent)
REFUSES(cuCtxPushCurrent)
REFUSES(cuDeviceGet)
REFUSES(cuGetErrorName)
REFUSES(cuLaunchCooperativeKernel)
REFUSES(cuLaunchKernel)
REFUSES(cuLaunchKernelEx)
REFUSES(cuLinkAddData)
REFUSES(cuLinkComplete)
REFUSES(cuLinkCreate)
REFUSES(cuLinkDestroy)
REFUSES(cuOccupancyMaxPotentialClusterSize)
REFUSES(cuStreamGetCtx)
}
// NOLINTEND(readability-identifier-naming)
