#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/routing/cors.h"
#include "server/service.h"
#include "server/worker_pool.h"

namespace outrider::server {

// Checks a request's key and hands it to its route, on the right thread. Safe to use from any thread.
class Router {
 public:
  Router(const Service& service, WorkerPool& workers, WorkerPool& slow_workers);

  // Whether `dispatch` would hand it to a worker.
  bool is_work(const http::Request& request) const;
  void dispatch(http::Request request, std::shared_ptr<http::Responder> responder);
  // With the headers that let a page of another origin read it.
  http::Response refusal(const http::Request& head, int status, const std::string& reason) const;

 private:
  std::string_view without_root(std::string_view path) const;

  const Service& service_;
  WorkerPool& workers_;
  WorkerPool& slow_workers_;
  const std::string root_;  // Empty, or with a slash at its start and none at its end.
  const Cors cors_;
};

}  // namespace outrider::server
