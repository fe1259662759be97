#pragma once

// Makes the Task that answers one HTTP request.

#include <memory>

#include "generate/task.h"
#include "protocol/http_reply.h"
#include "serve/admission.h"
#include "serve/metrics.h"
#include "serve/outbox.h"

namespace plimsoll::serve {

/// The task that writes a reply into `outbox`, and closes that when it is destroyed.
std::shared_ptr<Task> make_http_task(std::unique_ptr<protocol::HttpReply> reply, Admission::Ticket ticket,
                                     std::shared_ptr<Outbox> outbox, Metrics& metrics);

}  // namespace plimsoll::serve
