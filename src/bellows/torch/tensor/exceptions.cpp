#include "bellows/torch/tensor/exceptions.h"

#include <torch/csrc/Exceptions.h>

namespace bellows {
namespace {

struct ZeroDivisionError final : torch::PyTorchError {
  using PyTorchError::PyTorchError;
  PyObject* python_type() override { return PyExc_ZeroDivisionError; }
};

}  // namespace

void raise_zero_division(const std::string& message) { throw ZeroDivisionError(message); }

}  // namespace bellows
