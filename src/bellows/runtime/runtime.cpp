#include "bellows/runtime/runtime.h"

#include <iostream>
#include <utility>

namespace bellows {
namespace {

Runtime* in_use = nullptr;

ExecutableCache empty_cache(Backend& backend, const Options& options) {
  return {backend,
          passes_for(backend.pass_target()),
          {.verifies = options.check, .dump = options.dump ? &std::cerr : nullptr}};
}

}  // namespace

Runtime::Runtime(Options given_options, std::shared_ptr<Backend> given_backend,
                 std::shared_ptr<Host> given_host)
    : options(std::move(given_options)),
      backend(std::move(given_backend)),
      target(backend->pass_target()),
      host(std::move(given_host)),
      executables(empty_cache(*backend, options)),
      events(host),
      outer_(std::exchange(in_use, this)) {}

Runtime::~Runtime() { in_use = outer_; }

void Runtime::replace_backend(std::shared_ptr<Backend> replacement) {
  backend->wait();
  executables = empty_cache(*replacement, options);
  target = replacement->pass_target();
  backend = std::move(replacement);
}

Runtime& runtime() {
  ensure(in_use != nullptr, "there is no runtime");
  return *in_use;
}

}  // namespace bellows
