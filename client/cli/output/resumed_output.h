// Joins the output of an interrupted attempt to that of the next.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace drover::cli {

// A file or a pipe cannot take back what it has been given. When a job starts
// again, the bytes that were delivered before are left out of its output, as
// long as it writes the same ones. Not thread-safe.
class ResumedOutput {
 public:
  ResumedOutput();
  ~ResumedOutput();

  // Gives what to deliver of an attempt's next bytes. That stays valid until
  // the next call.
  std::string_view Filter(std::string_view bytes);

  // The next attempt is to repeat what has been delivered.
  void ExpectRepeat();
  // The next attempt is delivered in full.
  void Reset();

  // At the end of the last attempt: what it wrote in place of the bytes that it
  // was to repeat, if it wrote fewer.
  std::string_view withheld_bytes() const {
    return repeated_ < delivered_ ? withheld_ : std::string_view();
  }

  bool has_delivered() const { return delivered_ > 0; }
  // Whether an attempt wrote something other than what it was to repeat or, by
  // now, less.
  bool differs() const { return differs_ || repeated_ < delivered_; }

 private:
  struct Hashes;

  const std::unique_ptr<Hashes> hashes_;
  int64_t delivered_ = 0;
  // How much of that this attempt has written.
  int64_t repeated_ = 0;
  // Those bytes, if they are few enough to deliver should they differ.
  std::string withheld_;
  bool differs_ = false;
};

}  // namespace drover::cli
