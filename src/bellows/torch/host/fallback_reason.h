#pragma once

#include <string>

namespace c10 {
struct FunctionSchema;
struct IValue;
}  // namespace c10

namespace bellows {

struct Declined;

/// Tells a user why a call goes to the fallback, and forces no size. `why` is null if no lowering
/// was tried.
std::string fallback_reason(const c10::FunctionSchema& schema, const c10::IValue* arguments,
                            const Declined* why);

}  // namespace bellows
