#pragma once

#include <functional>

namespace bellows {

/// Calls `wait` and then `finish` on a new thread, with the caller's modes, such as inference mode.
/// Each has its own thread, since one `finish` may wait for another. Neither may throw.
void run_in_background(std::function<void()> wait, std::function<void()> finish);

/// Call before Python ends, without its lock. Waits for each `finish` that has begun, and abandons
/// the others: a thread that asks for Python's lock after that would abort the process. Later work
/// runs on its caller's thread.
void end_background_work();

}  // namespace bellows
