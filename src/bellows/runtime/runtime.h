#pragma once

#include <memory>

#include "bellows/runtime/backend.h"
#include "bellows/runtime/cell.h"
#include "bellows/runtime/executable_cache.h"
#include "bellows/runtime/pending_checks.h"
#include "bellows/runtime/reports/events.h"
#include "bellows/runtime/selection_memos.h"
#include "bellows/support/options.h"

namespace bellows {

/// What the runtime asks of the framework around it. By default, nothing happens.
class Host : public Locator, public Profiler {
 public:
  /// Called under the graph's lock.
  virtual void after_execution() {}
};

/// All the state of one device. The graph's lock protects it.
///
/// The newest one is in use, and they end in reverse order. A program has one, which it never ends,
/// since tensors are freed during exit. A test makes its own.
class Runtime {
 public:
  Runtime(Options options, std::shared_ptr<Backend> backend,
          std::shared_ptr<Host> host = std::make_shared<Host>());
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  /// Forgets all programs. What is computed moves to the new back end when that first reads it.
  void replace_backend(std::shared_ptr<Backend> replacement);

  const Options options;
  std::shared_ptr<Backend> backend;
  PassTarget target;
  const std::shared_ptr<Host> host;
  ExecutableCache executables;
  EventRecorder events;
  CellRegistry cells;
  PendingChecks checks;
  SelectionMemos selections;

 private:
  Runtime* outer_;
};

/// The runtime in use. PyTorch's dispatcher carries no context, so operators find it here.
Runtime& runtime();

}  // namespace bellows
