//! Async I/O with other programs: OpenStack, Kubernetes and the container runtimes.
