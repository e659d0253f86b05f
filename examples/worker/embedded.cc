// A program with a master and a pool inside it, which schedules its own work:
//   embedded DATA_DIR WORD...

#include <iostream>

#include "drover/work_manager.h"
#include "drover/worker.h"

int main(int argc, char** argv) {
  const auto fail = [](const absl::Status& status) {
    std::cerr << status << "\n";
    return 1;
  };
  if (argc < 2) return fail(absl::InvalidArgumentError("no data folder"));
  const auto reverse = [](drover::JobContext& job) {
    return std::string(job.payload().rbegin(), job.payload().rend());
  };
  const auto node =
      drover::Node::StartServer(argv[1], {.handlers = {{"reverse", reverse}}});
  if (!node.ok()) return fail(node.status());
  const auto client =
      drover::client::Client::Connect({.address = (*node)->address()});
  if (!client.ok()) return fail(client.status());

  drover::client::WorkManager manager(*client);
  for (int i = 2; i < argc; ++i) {
    drover::v1::JobSpec spec;
    spec.mutable_task()->set_name("reverse");
    spec.mutable_task()->set_payload(argv[i]);
    const auto item = manager.Schedule(spec);
    if (!item.ok()) return fail(item.status());
    const auto last = item->future().get();
    if (!last.ok()) return fail(last.status());
    std::cout << last->result().payload() << "\n";
  }
  (*node)->Drain();
}
