#include "client/cli/input/map_input.h"

#include <algorithm>
#include <utility>

namespace drover::cli {

absl::StatusOr<MapInput> MapInput::Open(std::vector<std::string>& words, int fd,
                                        Separator separator) {
  // GNU parallel also starts a list of items with the last three. They are not
  // supported here, and must not be mistaken for items.
  const auto is_source = [](const std::string& word) {
    return word == ":::" || word == ":::+" || word == "::::" || word == "::::+";
  };
  MapInput input;
  const auto source = std::ranges::find_if(words, is_source);
  if (source == words.end()) {
    input.reader_.emplace(fd, separator);
    input.unit_ = UnitOf(separator);
    return input;
  }
  if (*source != ":::" || std::any_of(source + 1, words.end(), is_source)) {
    return absl::InvalidArgumentError(
        "map takes one list of items: after one :::, or on standard input");
  }
  if (separator == Separator::kNul) {
    return absl::InvalidArgumentError(
        "-0 is for standard input, which is not read after :::");
  }
  for (auto word = source + 1; word != words.end(); ++word) {
    input.ready_.push_back({word - source, std::move(*word)});
  }
  words.erase(source, words.end());
  return input;
}

std::vector<Item> MapInput::Take(size_t most) {
  if (ready_.empty() && reader_) {
    std::vector<Line> lines;
    status_ = reader_->Read(std::chrono::milliseconds(100), lines);
    std::ranges::move(lines, std::back_inserter(ready_));
    if (!status_.ok() || reader_->at_end()) reader_.reset();
  }
  std::vector<Item> items;
  for (; items.size() < most && !ready_.empty(); ready_.pop_front()) {
    Line& line = ready_.front();
    items.push_back({++taken_, std::move(line.text), line.number});
  }
  return items;
}

void MapInput::Close(absl::Status why) {
  reader_.reset();
  ready_.clear();
  status_ = std::move(why);
}

}  // namespace drover::cli
