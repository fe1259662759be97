// Checks values for the Python tests. It reads a line with a schema and one with a value, and prints the fault, if any.

#include <iostream>
#include <nlohmann/json.hpp>

#include "validator/validator.h"

int main() try {
  using namespace plimsoll;
  for (std::string schema, value; std::getline(std::cin, schema) && std::getline(std::cin, value);) {
    std::cout << validator::find_fault(validator::compact_schema(parse_json(schema, "the schema")), value).value_or("")
              << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
