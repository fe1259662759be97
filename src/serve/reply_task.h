#pragma once

#include <memory>

#include "serve/admission.h"
#include "serve/metrics.h"
#include "serve/outbox.h"
#include "serve/task.h"
#include "wire/translator.h"

namespace plimsoll::serve {

/// The task that writes a job's reply into `outbox`, and closes that when it is destroyed.
std::unique_ptr<Task> make_reply_task(wire::Job job, Admission::Ticket ticket, std::shared_ptr<Outbox> outbox,
                                      Metrics& metrics);

}  // namespace plimsoll::serve
