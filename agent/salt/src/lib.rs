//! Compiles Salt state trees to the resource graph.
