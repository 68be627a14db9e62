#include "bellows/torch/python/host.h"

#include <ATen/record_function.h>
#include <Python.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "bellows/torch/tensor/storage.h"

namespace bellows {
namespace {

std::string_view utf8(PyObject* string) {
  const char* characters = PyUnicode_AsUTF8(string);
  if (!characters) PyErr_Clear();
  return characters ? characters : "?";
}

enum class Author : uint8_t { Framework, Library, User };

Author author_of(const PyCodeObject& code, const SourceFolders& folders) {
  const std::string_view file = utf8(code.co_filename);
  // A dataclass's constructor is generated, and has no line to show.
  if (file == "<string>" && utf8(code.co_name) == "__init__") return Author::Framework;
  const auto begins_file = [&](const std::string& folder) { return file.starts_with(folder); };
  if (std::ranges::any_of(folders.framework, begins_file)) return Author::Framework;
  const auto is_in_file = [&](const std::string& part) {
    return file.find(part) != std::string_view::npos;
  };
  return std::ranges::any_of(folders.libraries, is_in_file) ? Author::Library : Author::User;
}

std::string current_lines(const SourceFolders& folders) {
  if (!Py_IsInitialized()) return "";
  const PyGILState_STATE lock = PyGILState_Ensure();
  std::string location;
  PyFrameObject* frame = PyThreadState_GetFrame(PyThreadState_Get());
  for (Author author = Author::Framework; frame && author != Author::User;) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    author = author_of(*code, folders);
    if (author == Author::User || (author == Author::Library && location.empty())) {
      // `_report/places.py` takes this text apart.
      if (!location.empty()) location.append(", called from ");
      location.append(utf8(code->co_filename)).append(":");
      location.append(std::to_string(PyFrame_GetLineNumber(frame)));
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
  explicit TorchHost(SourceFolders folders) : folders_(std::move(folders)) {}

  std::string users_line() override { return current_lines(folders_); }

  bool is_profiling() const override { return at::hasCallbacks(); }

  // A span has no arguments, so observers meet no Python object and need no lock of Python's.
  void run_span(std::string_view name, FunctionRef<void()> work) override {
    at::RecordFunction span(at::RecordScope::FUNCTION);
    if (span.isActive()) span.before(std::string(name));
    work();
  }

  void after_execution() override { publish_storage_sizes(); }

 private:
  SourceFolders folders_;
};

}  // namespace

std::shared_ptr<Host> make_torch_host(SourceFolders folders) {
  return std::make_shared<TorchHost>(std::move(folders));
}

}  // namespace bellows
