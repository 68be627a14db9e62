#include "bellows/torch/python/host.h"

#include <ATen/record_function.h>
#include <Python.h>

#include <algorithm>
#include <string_view>

#include "bellows/torch/tensor/storage.h"

namespace bellows {
namespace {

std::string line_outside(const std::vector<std::string>& library_folders) {
  if (!Py_IsInitialized()) return "";
  const PyGILState_STATE lock = PyGILState_Ensure();
  std::string location;
  PyFrameObject* frame = PyThreadState_GetFrame(PyThreadState_Get());
  while (frame && location.empty()) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    const char* name = PyUnicode_AsUTF8(code->co_filename);
    if (!name) PyErr_Clear();
    const std::string_view file = name ? name : "?";
    if (std::ranges::none_of(library_folders,
                             [&](const std::string& folder) { return file.starts_with(folder); })) {
      location.append(file).append(":").append(std::to_string(PyFrame_GetLineNumber(frame)));
    }
    Py_DECREF(code);
    PyFrameObject* caller = PyFrame_GetBack(frame);
    Py_DECREF(frame);
    frame = caller;
  }
  Py_XDECREF(frame);
  PyGILState_Release(lock);
  return location;
}

class TorchHost final : public Host {
 public:
  explicit TorchHost(std::vector<std::string> library_folders)
      : library_folders_(std::move(library_folders)) {}

  std::string users_line() override { return line_outside(library_folders_); }

  bool is_profiling() const override { return at::hasCallbacks(); }

  // A span has no arguments, so observers meet no Python object and need no lock of Python's.
  void run_span(std::string_view name, FunctionRef<void()> work) override {
    at::RecordFunction span(at::RecordScope::FUNCTION);
    if (span.isActive()) span.before(std::string(name));
    work();
  }

  void after_execution() override { publish_storage_sizes(); }

 private:
  std::vector<std::string> library_folders_;
};

}  // namespace

std::shared_ptr<Host> make_torch_host(std::vector<std::string> library_folders) {
  return std::make_shared<TorchHost>(std::move(library_folders));
}

}  // namespace bellows
