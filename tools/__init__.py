"""What the model may call, and which calls need a person."""
