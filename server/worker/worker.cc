#include "server/worker/worker.h"

#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/model/validation.h"
#include "server/worker/builtin_handlers.h"
#include "server/worker/dispatcher.h"

namespace drover {
namespace {

absl::Status ValidateSlots(int slots) {
  if (slots >= 0 && slots <= kMaxSlots) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("slots must be from 0 to ", kMaxSlots, ", not ", slots));
}

absl::Status Validate(const WorkerOptions& options) {
  if (options.max_limbo.value_or(0) < 0) {
    return absl::InvalidArgumentError("max_limbo must not be negative");
  }
  for (const auto& [name, value] :
       {std::pair("kill_grace", options.kill_grace),
        std::pair("leftover_limit", options.leftover_limit),
        std::pair("goodbye_wait", options.goodbye_wait),
        std::pair("diagnosis_wait", options.diagnosis_wait)}) {
    if (value.count() < 0 || value > kMaxDuration) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " must be from 0 to 100 years"));
    }
  }
  DROVER_RETURN_IF_ERROR(ValidateName("the worker's name", options.name));
  return ValidateSlots(options.slots);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(WorkerOptions options) {
  DROVER_RETURN_IF_ERROR(Validate(options));
  auto handlers = std::make_shared<Handlers>(worker::BuiltinHandlers());
  for (auto& [name, handler] : std::exchange(options.handlers, {})) {
    DROVER_RETURN_IF_ERROR(ValidateName("a handler's name", name));
    if (!handler) {
      return absl::InvalidArgumentError("handler " + name + " is empty");
    }
    if (!handlers->emplace(name, std::move(handler)).second) {
      return absl::InvalidArgumentError("handler " + name + " is built in");
    }
  }
  DROVER_ASSIGN_OR_RETURN(
      auto registry,
      worker::TaskRegistry::Create(handlers, std::exchange(options.config, {}),
                                   options.launcher != nullptr));
  try {
    return std::unique_ptr<Worker>(
        new Worker(std::make_unique<worker::Dispatcher>(
            std::move(options), std::move(handlers), std::move(registry))));
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start the worker's threads: ", error.what()));
  }
}

Worker::Worker(std::unique_ptr<worker::Dispatcher> dispatcher)
    : dispatcher_(std::move(dispatcher)) {}

Worker::~Worker() = default;

void Worker::AddMaster(std::string name, std::shared_ptr<Endpoint> endpoint) {
  dispatcher_->AddMaster(std::move(name), std::move(endpoint));
}

void Worker::RemoveMaster(std::string name) {
  dispatcher_->RemoveMaster(std::move(name));
}

absl::Status Worker::Reconfigure(WorkerConfig config) {
  return dispatcher_->Reconfigure(std::move(config));
}

absl::Status Worker::Resize(int slots) {
  DROVER_RETURN_IF_ERROR(ValidateSlots(slots));
  dispatcher_->Resize(slots);
  return absl::OkStatus();
}

bool Worker::Drain(std::chrono::milliseconds grace) {
  return dispatcher_->Drain(grace).get();
}

void Worker::NoteStopSignal() { dispatcher_->NoteStopSignal(); }

void Worker::CutDrainShort() { dispatcher_->CutDrainShort(); }

v1::Worker Worker::Status() const { return dispatcher_->Status(); }

MasterCount Worker::CountMasters() const { return dispatcher_->CountMasters(); }

}  // namespace drover
