"""What a supervisor and its children both use."""
