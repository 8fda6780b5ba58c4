#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/routing/cors.h"
#include "server/service.h"

namespace outrider::server {

class RejectionLog;
class WorkerPool;
struct Route;
struct Workers;

// Checks a request's key and hands it to its route, on the right thread. Safe to use from any thread.
class Router {
 public:
  Router(const Service& service, Workers& workers, RejectionLog& rejections);

  // Whether `dispatch` would hand it to a worker.
  bool is_work(const http::Request& request) const;
  void dispatch(http::Request request, std::shared_ptr<http::Responder> responder);
  // With the headers that let a page of another origin read it.
  http::Response refusal(const http::Request& head, int status, const std::string& reason) const;

 private:
  void run_by_images(const Route& route, Call call);
  void run_by_size(const Route& route, Call call, const WorkerPool& current);
  std::string_view without_root(std::string_view path) const;

  const Service& service_;
  Workers& workers_;
  RejectionLog& rejections_;
  const std::string root_;  // Empty, or with a slash at its start and none at its end.
  const Cors cors_;
};

}  // namespace outrider::server
