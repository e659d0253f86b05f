// Scanning, moving and deleting a watched folder's items, on real files.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <sstream>

#include "server/feeds/folder/file_mover.h"
#include "server/feeds/folder/own_output.h"
#include "server/feeds/folder/scanner.h"

namespace drover::feeds {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::UnorderedElementsAre;
using Tree = std::map<std::string, std::string>;

struct Crash {};

class FolderTest : public testing::Test {
 protected:
  FolderTest() {
    fs::create_directories(in_);
    scan_options_.set_path(in_);
    scan_options_.add_globs("*.tif");
    scan_options_.set_subfolders_are_items(true);
    scan_options_.add_destinations(in_ / "done");
  }
  ~FolderTest() override {
    fs::remove_all(top_);
    fs::remove_all(other_device_);
  }

  void Put(const fs::path& name, const std::string& text = "x") {
    fs::create_directories((in_ / name).parent_path());
    std::ofstream(in_ / name) << text;
  }

  static Tree TreeOf(const fs::path& folder) {
    Tree tree;
    if (!fs::exists(folder)) return tree;
    for (const auto& file : fs::recursive_directory_iterator(folder)) {
      if (!file.is_regular_file()) continue;
      std::ostringstream text;
      text << std::ifstream(file.path()).rdbuf();
      tree[file.path().lexically_relative(folder)] = text.str();
    }
    return tree;
  }

  std::map<std::string, wire::ScannedItem> Items() {
    const wire::Listing listing = Scanner(scan_options_, [] {}).Scan();
    EXPECT_EQ(listing.problem(), "");
    std::map<std::string, wire::ScannedItem> items;
    for (const auto& item : listing.items()) items[item.name()] = item;
    return items;
  }

  std::vector<std::string> Names() {
    std::vector<std::string> names;
    for (const auto& [name, item] : Items()) names.push_back(name);
    return names;
  }

  wire::Removal RemovalOf(const std::string& name, const fs::path& destination,
                          const std::string& error_text = "") {
    wire::Removal removal;
    *removal.mutable_item() = Items().at(name);
    removal.set_destination(destination);
    removal.set_job_id(7);
    removal.set_error_text(error_text);
    return removal;
  }

  // `between` is called with a count at each of the scanner's heartbeats, which
  // come between the steps of the removal.
  wire::RemovalResult::Code Remove(
      const wire::Removal& removal,
      const std::function<void(int)>& between = [](int) {}) {
    int steps = 0;
    Scanner scanner(scan_options_, [&] { between(++steps); });
    const wire::RemovalResult result = FileMover(scanner).Remove(removal);
    EXPECT_EQ(result.problem(), "");
    return result.code();
  }

  void Clear() {
    for (const fs::path& folder : {in_, out_, other_device_})
      fs::remove_all(folder);
  }

  const std::string name_ = "drover-folder-" + std::to_string(getpid());
  const fs::path top_ = fs::temp_directory_path() / name_;
  const fs::path in_ = top_ / "in";
  const fs::path out_ = top_ / "out";
  // A folder on another file system, so that a move must copy.
  const fs::path other_device_ = fs::path("/dev/shm") / name_;
  wire::ScanOptions scan_options_;
};

TEST_F(FolderTest, ItemsAreWhatMatchesAndIsNeitherHiddenNorOutput) {
  for (const char* name : {"a.tif", "B.TIF", "c.txt", ".d.tif", "skip.tif",
                           "done/e.tif", "book/1.tif", "book/more/2.tif",
                           "notes/f.txt", "notes/out/h.tif", ".git/g.tif"}) {
    Put(name);
  }
  fs::create_symlink(in_ / "a.tif", in_ / "link.tif");
  fs::create_directory_symlink(in_, in_ / "loop");
  ASSERT_EQ(mkfifo((in_ / "pipe.tif").c_str(), S_IRWXU), 0);
  scan_options_.add_excludes("skip*");
  scan_options_.set_output(in_ / "notes/out");
  EXPECT_THAT(Names(), ElementsAre("a.tif", "book"));
  scan_options_.set_subfolders_are_items(false);
  scan_options_.set_ignore_case(true);
  EXPECT_THAT(Names(), ElementsAre("B.TIF", "a.tif"));
  scan_options_.set_recurse(true);
  EXPECT_THAT(Names(),
              ElementsAre("B.TIF", "a.tif", "book/1.tif", "book/more/2.tif"));
}

TEST_F(FolderTest, EveryFileOfASubfolderMustSettleButOnlyPagesMakeAVersion) {
  Put("book/1.tif");
  const wire::ScannedItem first = Items().at("book");
  Put("book/.2.tif.part");
  const wire::ScannedItem second = Items().at("book");
  EXPECT_EQ(second.version(), first.version());
  EXPECT_NE(second.signature(), first.signature());
  fs::rename(in_ / "book/.2.tif.part", in_ / "book/2.tif");
  EXPECT_NE(Items().at("book").version(), first.version());
}

TEST_F(FolderTest, AnotherFileOfTheSameSizeAndTimeIsAnotherVersion) {
  Put("a.tif", "1");
  Put("b", "2");
  const uint64_t first = Items().at("a.tif").version();
  fs::last_write_time(in_ / "b", fs::last_write_time(in_ / "a.tif"));
  fs::rename(in_ / "b", in_ / "a.tif");
  EXPECT_NE(Items().at("a.tif").version(), first);
}

TEST_F(FolderTest, TooDeepASubfolderIsReportedAndTheRestIsFound) {
  fs::path deep = "book";
  for (int i = 0; i < kMaxDepth; ++i) deep /= "d";
  Put(deep / "1.tif");
  Put("a.tif");
  const wire::Listing listing = Scanner(scan_options_, [] {}).Scan();
  EXPECT_THAT(listing.problem(), HasSubstr("more than 32 folders deep"));
  ASSERT_EQ(listing.items_size(), 1);
  EXPECT_EQ(listing.items(0).name(), "a.tif");
}

TEST_F(FolderTest, MoveOverwritesNeitherAnItemNorAnErrorText) {
  for (const fs::path& to : {out_, other_device_}) {
    for (const char* text : {"1", "2", "3"}) {
      Put("a.tif", text);
      EXPECT_EQ(Remove(RemovalOf("a.tif", to, std::string("why ") + text)),
                wire::RemovalResult::DONE);
      if (*text == '2') fs::remove(to / "a.7.tif");
    }
    EXPECT_EQ(TreeOf(to), (Tree{{"a.tif", "1"},
                                {"a.tif.error.txt", "why 1"},
                                {"a.7.tif.error.txt", "why 2"},
                                {"a.7-2.tif", "3"},
                                {"a.7-2.tif.error.txt", "why 3"}}));
    EXPECT_THAT(TreeOf(in_), IsEmpty());
  }
}

TEST_F(FolderTest, FileThatWasRewrittenUnderItsOldSizeAndTimeStays) {
  for (const fs::path& to : {out_, other_device_, fs::path()}) {
    Put("a.tif", "1");
    wire::Removal removal = RemovalOf("a.tif", to);
    const auto time = fs::last_write_time(in_ / "a.tif");
    while (Items().at("a.tif").change_time() == removal.item().change_time()) {
      Put("a.tif", "2");
      fs::last_write_time(in_ / "a.tif", time);
    }
    removal.mutable_item()->set_signature(Items().at("a.tif").signature());
    EXPECT_EQ(Remove(removal), wire::RemovalResult::CHANGED);
    EXPECT_THAT(TreeOf(in_), ElementsAre(Pair("a.tif", "2")));
  }
}

TEST_F(FolderTest, ItemThatCannotBeRemovedIsNotCopiedAndItsFolderIsBlamed) {
  constexpr uid_t kNobody = 65534;
  const uid_t user = geteuid();
  Put("a.tif");
  for (const fs::path& to : {out_, other_device_}) {
    const wire::Removal removal = RemovalOf("a.tif", to, "why");
    fs::create_directories(to);
    fs::permissions(to, fs::perms::all);
    Scanner scanner(scan_options_, [] {});
    ASSERT_EQ(chmod(in_.c_str(), 0555), 0);
    if (user == 0 && seteuid(kNobody) != 0) {
      GTEST_SKIP() << "root may remove anything, and cannot become nobody";
    }
    const wire::RemovalResult result = FileMover(scanner).Remove(removal);
    ASSERT_EQ(seteuid(user), 0);
    fs::permissions(in_, fs::perms::owner_write, fs::perm_options::add);
    EXPECT_EQ(result.problem(), "cannot remove a.tif from " + in_.native() +
                                    ": Permission denied");
    EXPECT_THAT(TreeOf(to), IsEmpty());
  }
}

TEST_F(FolderTest, FolderWhoseNameAFileHasTakenGetsAnother) {
  scan_options_.set_recurse(true);
  for (const fs::path& to : {out_, other_device_}) {
    Clear();
    for (const char* name : {"a.tif", "a.tif/x.tif", "a.tif/b/y.tif"}) {
      Put(name);
      EXPECT_EQ(Remove(RemovalOf(name, to)), wire::RemovalResult::DONE);
    }
    EXPECT_EQ(TreeOf(to), (Tree{{"a.tif", "x"},
                                {"a.2.tif/x.tif", "x"},
                                {"a.2.tif/b/y.tif", "x"}}));
  }
}

TEST_F(FolderTest, LongestNameIsShortenedToMakeRoomForItsErrorText) {
  const std::string name = std::string(251, 'n') + ".tif";
  Put(name);
  EXPECT_EQ(Remove(RemovalOf(name, out_, "why")), wire::RemovalResult::DONE);
  const std::string moved = std::string(239, 'n') + ".7.tif";
  EXPECT_EQ(TreeOf(out_), (Tree{{moved, "x"}, {moved + ".error.txt", "why"}}));
}

TEST_F(FolderTest, DeletingASubfolderKeepsWhatDoesNotMatch) {
  for (const char* name : {"a/1.tif", "a/b/2.tif", "a/notes", "c/d/1.tif"})
    Put(name);
  for (const char* name : {"a", "c"}) {
    EXPECT_EQ(Remove(RemovalOf(name, "")), wire::RemovalResult::DONE);
  }
  EXPECT_THAT(TreeOf(in_), ElementsAre(Pair("a/notes", "x")));
  EXPECT_FALSE(fs::exists(in_ / "c"));
}

TEST_F(FolderTest, FileThatTakesTheNameAtAnyStepStaysInTheFolder) {
  for (const fs::path& to : {out_, other_device_, fs::path()}) {
    for (int when = 1, steps = 1; when <= steps; ++when) {
      Clear();
      Put("a.tif", "old");
      const wire::Removal removal = RemovalOf("a.tif", to);
      Put(".new", "new!");
      Remove(removal, [&](int step) {
        steps = std::max(steps, step);
        if (step == when) fs::rename(in_ / ".new", in_ / "a.tif");
      });
      EXPECT_THAT(TreeOf(in_), ElementsAre(Pair("a.tif", "new!")))
          << to << " at step " << when;
    }
  }
}

TEST_F(FolderTest, RemovalInterruptedAtAnyStepIsFinishedByRepeatingIt) {
  for (const fs::path& to : {out_, other_device_, fs::path()}) {
    for (int when = 1;; ++when) {
      Clear();
      Put("book/1.tif", "1");
      Put("book/2.tif", "2");
      const wire::Removal removal =
          RemovalOf("book", to, to.empty() ? "" : "why");
      try {
        Remove(removal, [when](int step) {
          if (step == when) throw Crash();
        });
        ASSERT_GT(when, 10);
        break;
      } catch (const Crash&) {
        Remove(removal);
      }
      EXPECT_TRUE(fs::is_empty(in_)) << to << " at step " << when;
      if (to.empty()) continue;
      EXPECT_EQ(TreeOf(to), (Tree{{"book/1.tif", "1"},
                                  {"book/2.tif", "2"},
                                  {"book.error.txt", "why"}}))
          << to << " at step " << when;
    }
  }
}

TEST(OwnOutput, NumberedSiblingsAreNotEachOthersOutput) {
  for (const char* output : {"in/a.pdf", "in/a.tif.txt", "in/a.ocr.pdf"}) {
    EXPECT_THAT(SourceStemsOf(output), Contains(StemOf("in/a.tif")));
  }
  EXPECT_THAT(SourceStemsOf("a.2.tif"), UnorderedElementsAre("a.2.tif", "a.2"));
  EXPECT_THAT(SourceStemsOf("v.x/a.002"), ElementsAre("v.x/a.002"));
}

}  // namespace
}  // namespace drover::feeds
