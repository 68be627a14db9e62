#include "bellows/torch/python/source_lines.h"

#include <Python.h>

#include <algorithm>
#include <string_view>

#include "bellows/ir/graph/graph_lock.h"

namespace bellows {
namespace {

std::vector<std::string>& library_folders() {
  static auto* folders = new std::vector<std::string>();
  return *folders;
}

std::string users_line() {
  if (!Py_IsInitialized()) return "";
  const PyGILState_STATE lock = PyGILState_Ensure();
  std::string location;
  PyFrameObject* frame = PyThreadState_GetFrame(PyThreadState_Get());
  while (frame && location.empty()) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    const char* name = PyUnicode_AsUTF8(code->co_filename);
    if (!name) PyErr_Clear();
    const std::string_view file = name ? name : "?";
    if (std::ranges::none_of(library_folders(),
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

}  // namespace

void locate_sites_outside(std::vector<std::string> folders) {
  library_folders() = std::move(folders);
  set_locator(users_line);
}

}  // namespace bellows
