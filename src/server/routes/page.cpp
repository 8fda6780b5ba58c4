#include "server/page/document.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {

void page(const Service& /*service*/, const Call& call) {
  call.respond({.content_type = "text/html; charset=utf-8",
                .body = std::string(page_document()),
                .headers = {{"Content-Security-Policy", std::string(page_security_policy())},
                            {"X-Content-Type-Options", "nosniff"},
                            {"X-Frame-Options", "DENY"},
                            {"Referrer-Policy", "no-referrer"},
                            {"Cache-Control", "no-cache"}}});
}

}  // namespace outrider::server::routes
