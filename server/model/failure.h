// Puts a failure into an attempt's result, for the master and the worker.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "client/base/limits.h"
#include "client/base/text.h"
#include "drover/v1/job.pb.h"

namespace drover {

// `message` may be any bytes. It is made printable, and cut to the limit.
inline void SetFailure(v1::Failure::Reason reason, std::string_view message,
                       v1::Result& result) {
  v1::Failure& failure = *result.mutable_failure();
  failure.set_reason(reason);
  failure.set_message(Printable(message, kMaxFailureMessageBytes));
}

// Records that a handler returned a payload that is over the limit.
inline void FailForSize(size_t payload_bytes, v1::Result& result) {
  SetFailure(v1::Failure::HANDLER_ERROR,
             "the handler's result of " + std::to_string(payload_bytes) +
                 " bytes is over the limit of " +
                 std::to_string(kMaxResultBytes),
             result);
}

}  // namespace drover
