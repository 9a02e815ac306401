//! Programs on one host, in namespaces of their own, as container engines arrange them.

mod dangers;
mod handlers;
mod network;
mod pods;
mod routes;
