#include "bellows/runtime/runtime.h"

#include <iostream>
#include <utility>

namespace bellows {
namespace {

Runtime* in_use = nullptr;

}  // namespace

Runtime::Runtime(Options given_options, std::shared_ptr<Backend> given_backend,
                 std::shared_ptr<Host> given_host)
    : options(std::move(given_options)),
      backend(std::move(given_backend)),
      target(backend->pass_target()),
      host(std::move(given_host)),
      executables(*backend, passes_for(target),
                  {.verifies = options.check, .dump = options.dump ? &std::cerr : nullptr}),
      events(host),
      outer_(std::exchange(in_use, this)) {}

Runtime::~Runtime() { in_use = outer_; }

Runtime& runtime() {
  ensure(in_use != nullptr, "there is no runtime");
  return *in_use;
}

}  // namespace bellows
