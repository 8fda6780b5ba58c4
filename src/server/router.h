#pragma once

#include <memory>
#include <random>
#include <string>

#include "server/service.h"
#include "server/worker_pool.h"

namespace outrider::server {

// Checks a request's key and hands it to its route, on the right thread. For the network thread only.
class Router {
 public:
  Router(const Service& service, WorkerPool& workers, WorkerPool& slow_workers)
      : service_(service), workers_(workers), slow_workers_(slow_workers) {}

  void dispatch(http::Request request, std::shared_ptr<http::Responder> responder);

 private:
  std::string random_id();

  const Service& service_;
  WorkerPool& workers_;
  WorkerPool& slow_workers_;
  std::random_device random_;
};

}  // namespace outrider::server
