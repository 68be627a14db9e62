#pragma once

#include <functional>

namespace bellows {

/// Calls `wait` and then `finish` on a new thread, with the caller's modes, such as inference mode.
/// Each has its own thread, since one `finish` may wait for another. Neither may throw.
void run_in_background(std::function<void()> wait, std::function<void()> finish);

/// Call before Python ends, without its lock. Waits for each `finish` that has begun, and no other
/// ever will: a thread that asks for Python's lock after that would abort the process.
void end_background_work();

}  // namespace bellows
