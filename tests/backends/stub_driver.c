// Enough of libcuda.so.1 for Triton to load a kernel. It runs nothing, and tells `on_launch` of each launch.
#include <stdint.h>
#include <string.h>

#include "cuda.h"

// `shape` is the grid, the block and the bytes of shared memory. The result is that of the launch.
int (*on_launch)(const char* entry, const char* kernel, const unsigned* shape, void* stream, void** parameters);

static CUresult launched(const char* entry, CUfunction function, const unsigned* shape, CUstream stream,
                         void** parameters, void** extra) {
  return extra ? CUDA_ERROR_INVALID_VALUE : on_launch(entry, (const char*)function, shape, stream, parameters);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void** parameters, void** extra) {
  unsigned shape[] = {gx, gy, gz, bx, by, bz, shared};
  return launched("cuLaunchKernel", function, shape, stream, parameters, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** parameters, void** extra) {
  unsigned shape[] = {c->gridDimX,  c->gridDimY,  c->gridDimZ,      c->blockDimX,
                      c->blockDimY, c->blockDimZ, c->sharedMemBytes};
  return launched(c->numAttrs ? "with attributes" : "cuLaunchKernelEx", function, shape, c->hStream, parameters, extra);
}

// A function's handle is its name.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return *function = (CUfunction)strdup(name), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return *module = (CUmodule)1, memcmp(image, "\177ELF", 4) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  return *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  return *value = 49152, CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return *context = (CUcontext)1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char** text) { return *text = "the stub refused", CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }
