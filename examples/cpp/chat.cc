// Sizes a model, plans it, and has a chat of two turns:
//   cmake -B build && cmake --build build && build/chat MODEL

#include <plimsoll/plimsoll.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw plimsoll::Error(plimsoll::ErrorKind::kUsage, "usage", "usage: chat MODEL");
  const auto sizes = plimsoll::inspect_model(argv[1]).get<plimsoll::ModelResourceProfile>();
  if (sizes.stored_tensor_bytes.has_value()) std::cerr << sizes.stored_tensor_bytes.value() << " bytes of weights\n";

  plimsoll::LoadedModel model(argv[1], {{"memory", "1G"}, {"ctx", 512}});
  std::cerr << "at most " << model.plan()["memory"]["peak_bytes"] << " bytes of memory\n";

  std::vector<plimsoll::Message> messages;
  for (const char* question : {"What is the capital of France?", "And of Italy?"}) {
    messages.push_back({"user", question});
    const plimsoll::Reply reply = model.chat(messages, {{"max_tokens", 16}, {"temperature", 0}},
                                             [](std::string_view text) { std::cout << text << std::flush; });
    std::cout << '\n';
    messages.push_back(reply.message);
  }
  return 0;
} catch (const plimsoll::Error& error) {
  std::cerr << error.what() << '\n';
  return static_cast<int>(error.kind());
}
