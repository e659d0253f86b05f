// How the master and the worker alike say that an attempt has failed.
#pragma once

#include <string_view>

#include "drover/v1/job.pb.h"
#include "server/model/limits.h"
#include "server/model/text.h"

namespace drover {

// `message` is raw bytes of any length.
inline void SetFailure(v1::Failure::Reason reason, std::string_view message,
                       v1::Result& result) {
  v1::Failure& failure = *result.mutable_failure();
  failure.set_reason(reason);
  failure.set_message(Printable(message, kMaxFailureMessageBytes));
}

}  // namespace drover
