"""The graph's nodes, one to a file or package. A node is run only when `next_step` names it."""
