#include "server/metrics.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void metrics(const Service& service, const Call& call) {
  call.respond({.content_type = "text/plain; version=0.0.4; charset=utf-8",
                .body = service.metrics.scrape(service.engine.stats(), service.adapters.entries())});
}

}  // namespace outrider::server::routes
