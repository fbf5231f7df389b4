"""The wiring of the nodes, and the checkpointer."""
