"""The public Python API: owns a thread, drives the graph, accepts controls."""
