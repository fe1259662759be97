#pragma once

// Wraps as much of SQLite as the history needs.

#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>

#include "history/run_fields.h"

struct sqlite3;
struct sqlite3_stmt;

namespace plimsoll {

class DatabaseFault : public std::runtime_error {
 public:
  enum class Kind { kDamaged, kBusy, kOther };

  DatabaseFault(Kind of, const std::string& cause) : std::runtime_error(cause), kind(of) {}

  Kind kind;
};

/// Everything throws DatabaseFault. Closing rolls back a transaction that was not committed.
class Database {
 public:
  Database(const std::filesystem::path& file, bool may_create, int wait_ms);

  void execute(const std::string& sql);
  /// The one value that `sql` selects.
  int64_t integer(const std::string& sql);

 private:
  friend class Statement;
  void check(int status) const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class Statement {
 public:
  Statement(Database& database, const std::string& sql);

  /// Starts the statement again with these parameters.
  Statement& with(std::span<const FieldValue> values);
  Statement& with(std::initializer_list<FieldValue> values) { return with({values.begin(), values.size()}); }
  /// False once there are no more rows.
  bool step();
  FieldValue column(int index) const;
  int64_t integer(int index) const;

 private:
  Database& database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

}  // namespace plimsoll
