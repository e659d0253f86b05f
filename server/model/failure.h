// How the master and the worker alike say that an attempt has failed.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "client/base/limits.h"
#include "client/base/text.h"
#include "drover/v1/job.pb.h"

namespace drover {

// `message` is raw bytes of any length.
inline void SetFailure(v1::Failure::Reason reason, std::string_view message,
                       v1::Result& result) {
  v1::Failure& failure = *result.mutable_failure();
  failure.set_reason(reason);
  failure.set_message(Printable(message, kMaxFailureMessageBytes));
}

inline void FailForSize(size_t payload_bytes, v1::Result& result) {
  SetFailure(v1::Failure::HANDLER_ERROR,
             "the handler's result of " + std::to_string(payload_bytes) +
                 " bytes is over the limit of " +
                 std::to_string(kMaxResultBytes),
             result);
}

}  // namespace drover
