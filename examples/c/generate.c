/* Streams the answer to one question:
 *   cc generate.c -o generate $(pkg-config --cflags --libs plimsoll) && ./generate MODEL */

#include <plimsoll/c_api.h>
#include <stdio.h>

static void print_text(const char* text, size_t length, void* file) {
  fwrite(text, 1, length, file);
  fflush(file);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: generate MODEL\n", stderr);
    return PLIMSOLL_USAGE;
  }
  plimsoll_model* model = NULL;
  char* result = NULL;
  plimsoll_status status = plimsoll_load(argv[1], "{\"memory\": \"1G\", \"ctx\": 512}", NULL, NULL, NULL, &model, &result);
  if (status == PLIMSOLL_OK) {
    plimsoll_free(result); /* The plan. */
    status = plimsoll_generate(model, "What is the capital of France?", "{\"max_tokens\": 16, \"temperature\": 0}",
                               print_text, stdout, NULL, &result);
    putchar('\n');
  }
  if (status != PLIMSOLL_OK && result != NULL) fprintf(stderr, "%s\n", result);
  plimsoll_free(result);
  plimsoll_unload(model);
  return (int)status;
}
