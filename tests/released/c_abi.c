/* The C API of release 0.1.0, declared again as a program built then knows it. A change to a type, a value or a
 * signature makes this fail to compile. */

#include <plimsoll/c_api.h>

_Static_assert(PLIMSOLL_OK == 0 && PLIMSOLL_FAILED == 1 && PLIMSOLL_USAGE == 2, "statuses");
_Static_assert(PLIMSOLL_DOES_NOT_FIT == 3 && PLIMSOLL_BAD_MODEL == 4, "statuses");
_Static_assert(sizeof(plimsoll_status) == sizeof(int), "a status is an int");

typedef void (*plimsoll_on_text)(const char*, size_t, void*);
typedef void (*plimsoll_on_progress)(const char*, uint64_t, uint64_t, void*);

const char* plimsoll_version(void);
void plimsoll_free(char*);
plimsoll_status plimsoll_inspect(const char*, const char*, char**);
plimsoll_status plimsoll_plan(const char*, const char*, char**);
plimsoll_status plimsoll_load(const char*, const char*, plimsoll_on_progress, void*, const plimsoll_stop*,
                              plimsoll_model**, char**);
void plimsoll_unload(plimsoll_model*);
plimsoll_status plimsoll_generate(plimsoll_model*, const char*, const char*, plimsoll_on_text, void*,
                                  const plimsoll_stop*, char**);
plimsoll_status plimsoll_chat(plimsoll_model*, const char*, const char*, plimsoll_on_text, void*, const plimsoll_stop*,
                              char**);
plimsoll_stop* plimsoll_stop_new(void);
void plimsoll_stop_request(plimsoll_stop*);
void plimsoll_stop_free(plimsoll_stop*);
plimsoll_status plimsoll_detect_precision(char**);
plimsoll_status plimsoll_tuner_features(const char*, char**);
